//go:build interop

package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/internal/security/auth/authtest"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestTheJavaClientOverSASLSSL(t *testing.T) {
	needJVMs(t, 1)
	c := harness.NewSecured(t, harness.Options{Brokers: 1})
	c.Brokers[0].Kind = harness.Klamm
	c.Start()
	c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0"})
	settings := func(mechanism, module string) string {
		return authtest.File(t, strings.Join(append(c.Authority.TrustStore("", "JKS"),
			"security.protocol=SASL_SSL", "sasl.mechanism="+mechanism, "sasl.jaas.config="+module), "\n"))
	}
	run := func(class string, args ...string) string {
		return harness.Output(t, "", harness.KafkaCommand(t, class, args...))
	}
	wantLine := func(output string, words ...string) {
		t.Helper()
		if !harness.HasLine(output, words...) {
			t.Fatalf("no line has %q in:\n%s", words, output)
		}
	}
	admin, addr := settings("PLAIN", authtest.PlainModule("admin")), c.SecureAddrs[0]
	configs := []string{"--bootstrap-server", addr, "--command-config", admin, "--entity-type", "users", "--entity-name", "alice"}
	run("kafka.admin.ConfigCommand", append(configs, "--alter", "--add-config", "SCRAM-SHA-256=[iterations=8192,password=alice-secret]")...)
	c.Allow("alice", scram.Auth{User: "alice", Pass: authtest.Password("alice")}.AsSha256Mechanism())

	// The producer outlives its login, even if it is slow to connect, so it must authenticate again.
	produced := run("org.apache.kafka.tools.ProducerPerformance", "--topic", "orders", "--num-records", "150", "--throughput", "10",
		"--record-size", "50000", "--print-metrics", "--producer.config", admin, "--producer-props", "bootstrap.servers="+addr)
	wantLine(produced, "150 records sent")
	wantLine(produced, "producer-metrics:failed-reauthentication-total", ": 0.000")
	if harness.HasLine(produced, "producer-metrics:successful-reauthentication-total", ": 0.000") {
		t.Errorf("the producer never authenticated again:\n%s", produced)
	}
	wantLine(run("org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", addr, "--topic", "orders", "--from-beginning", "--max-messages", "50",
		"--formatter", "org.apache.kafka.tools.consumer.NoOpMessageFormatter", "--consumer.config", settings("SCRAM-SHA-256", authtest.ScramModule("alice"))),
		"Processed a total of 50 messages")

	refusal, _ := harness.Run(t, harness.KafkaCommand(t, "org.apache.kafka.tools.TopicCommand", "--list", "--bootstrap-server", addr,
		"--command-config", settings("SCRAM-SHA-512", authtest.ScramModule("alice"))))
	wantLine(refusal, "the user name or the password is wrong")
}

func TestASecuredMixedCluster(t *testing.T) {
	for _, first := range []harness.Kind{harness.Kafka, harness.Klamm} {
		t.Run(fmt.Sprint("controller=", first), func(t *testing.T) {
			needJVMs(t, 2)
			c := harness.NewSecured(t, harness.Options{Brokers: 2, Settings: []string{"min.insync.replicas=2"}})
			c.Brokers[0].Kind, c.Brokers[1].Kind = first, other(first)
			c.Start()
			harness.Equal(t, "controller", c.Controller().Kind, first)
			c.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0,1 1,0"})
			alice := scram.Auth{User: "alice", Pass: authtest.Password("alice")}.AsSha512Mechanism()
			c.AddUser("alice", kadm.ScramSha512, alice)
			c.Allow("alice", alice)

			ctx, cancel := context.WithTimeout(t.Context(), 4*harness.Timeout)
			defer cancel()
			producer := c.ClientAs(alice, c.Brokers[0], kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
			replicate := func() {
				for partition := range int32(2) {
					record := &kgo.Record{Topic: "orders", Partition: partition, Value: slices.Repeat([]byte("x"), 200_000)}
					harness.Must(t, producer.ProduceSync(ctx, record).FirstErr())
				}
				c.AwaitIdentical("orders")
			}
			replicate()
			// Logins between the brokers expire meanwhile.
			harness.Consistently(t, "both replicas in sync", 3*time.Second, func() error { return c.CheckStates("orders", "0: 0,1", "1: 1,0") })
			replicate()

			// One kind stores an encrypted key store, and the other starts from it.
			b, renewed := c.Brokers[1], c.Authority.Issue("broker", "127.0.0.1")
			var changes []kadm.AlterConfig
			for _, setting := range renewed.KeyStore("listener.name.secure.", "PKCS12") {
				name, value, _ := strings.Cut(setting, "=")
				changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
			}
			altered, err := c.Admin().AlterBrokerConfigs(ctx, changes, b.ID)
			harness.Must(t, err)
			harness.Must(t, altered[0].Err)
			c.AwaitCertificate(b, renewed)

			logChecker := &cluster{Cluster: c.Cluster, t: t}
			logChecker.stop(b)
			b.Kind = first
			b.Set("listener.name.secure.ssl.keystore.password=mistyped") // the stored one must win
			b.Launch(b.Command())
			b.AwaitReady()
			c.AwaitCertificate(b, renewed)
			c.AwaitInSync("orders")
			replicate()
			logChecker.checkLogs()
		})
	}
}
