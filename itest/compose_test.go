package itest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

type composeService struct {
	Environment map[string]string
	Ports       []string
	Healthcheck struct{ Test []string }
}

// Only what a container makes private is replaced: its addresses and its volume.
func TestTheComposeFilesSettingsFormACluster(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "Kafka's image, not its broker, reads the environment")
	text, err := os.ReadFile("../docker-compose.yml")
	harness.Must(t, err)
	var compose struct{ Services map[string]composeService }
	harness.Must(t, yaml.Unmarshal(text, &compose))
	for name, service := range compose.Services {
		for _, port := range service.Ports {
			if !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s publishes %s beyond loopback", name, port)
			}
		}
	}

	c := harness.New(t, harness.Options{Brokers: len(compose.Services) - 1})
	var healthChecks [][]string
	for _, b := range c.Brokers {
		name, inside := fmt.Sprint("broker-", b.ID), testenv.FreeAddr(t)
		service := compose.Services[name]
		published := strings.TrimSuffix(service.Ports[0], ":9092")
		private := strings.NewReplacer(
			"zookeeper:2181/kafka", c.ZooKeeper.Addr+c.Chroot, "/var/lib/klamm", b.Dir,
			"://:9092", "://"+b.Addr, published, b.Addr,
			"://:19092", "://"+inside, name+":19092", inside, "127.0.0.1:19092", inside, ":9480", "127.0.0.1:0",
		)
		cmd := exec.Command(harness.Binary(t), "server")
		for variable, value := range service.Environment {
			cmd.Env = append(cmd.Env, variable+"="+private.Replace(value))
		}
		b.Launch(cmd)
		healthChecks = append(healthChecks, strings.Fields(private.Replace(strings.Join(service.Healthcheck.Test[2:], " "))))
	}
	c.AwaitBrokers()
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 4, Replicas: -1})
	harness.Equal(t, "replicas", len(c.Topic("orders").Partitions[0].Replicas), 3)
	described := harness.Output(t, "", exec.Command(harness.Binary(t), "topics", "--bootstrap-server", c.Brokers[0].Addr, "--describe", "--topic", "orders"))
	if !strings.Contains(described, "min.insync.replicas=2") {
		t.Errorf("the topic does not need two replicas in sync:\n%s", described)
	}
	c.StartLoad("orders").Verify()
	awaitFindings(t, c.Brokers[3])
	for _, check := range healthChecks {
		harness.Equal(t, "the health check's output", harness.Output(t, "", exec.Command(harness.Binary(t), check...)), "orders\n")
	}
}
