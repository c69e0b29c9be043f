package itest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestAnEmbeddedBrokerBecomesTheFirstOfACluster(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "Kafka has no embedded store")
	standalone := harness.Start(t, harness.Options{Embedded: true})
	embeddedBroker := standalone.Brokers[0]
	standalone.CreateTopic(harness.NewTopic{Name: "orders", Assignment: "0", Configs: []string{"retention.ms=-1"}})
	embeddedBroker.Write("orders", harness.AcksAll, "a", "b")
	var position kadm.Offsets
	position.AddOffset("orders", 0, 1, -1)
	harness.Must(t, kadm.NewClient(standalone.Client()).CommitAllOffsets(t.Context(), "readers", position))

	c := harness.New(t, harness.Options{Brokers: 2})
	first := c.Brokers[0]
	first.Dir = embeddedBroker.Dir
	first.Set("log.dirs=" + embeddedBroker.Dir)
	first.Command() // writes its server.properties
	stale, file := filepath.Join(t.TempDir(), "stale.json"), filepath.Join(t.TempDir(), "metadata.json")
	klamm := func(args ...string) *exec.Cmd { return exec.Command(harness.Binary(t), args...) }
	export := func(to string) *exec.Cmd {
		return klamm("metadata", "export", "--override", "log.dirs="+embeddedBroker.Dir, "--file", to)
	}
	refused := func(cmd *exec.Cmd, cause string) {
		t.Helper()
		if output, status := harness.Run(t, cmd); status == 0 || !strings.Contains(output, cause) {
			t.Fatalf("%s gave status %d, and did not mention %q:\n%s", cmd, status, cause, output)
		}
	}

	refused(export(file), "lock")
	embeddedBroker.Stop()
	harness.Output(t, "", export(stale))
	embeddedBroker.Start()
	standalone.CreateTopic(harness.NewTopic{Name: "later", Assignment: "0"})
	embeddedBroker.Stop()
	refused(export(stale), "exists")
	refused(klamm("metadata", "import", first.File(), "--file", stale), "export it again")
	refused(klamm("server", first.File()), "klamm metadata")

	harness.Output(t, "", export(file))
	harness.Output(t, "", klamm("metadata", "import", first.File(), "--file", file))
	refused(klamm("metadata", "import", first.File(), "--file", file), "never overwrites")
	c.Start()
	first.AwaitValues(harness.Fetch{Topic: "orders"}, "a", "b")
	first.AwaitConfig(harness.OfTopic("orders"), "retention.ms", "-1")
	committed, err := kadm.NewClient(c.Client()).FetchOffsets(t.Context(), "readers")
	harness.Must(t, err)
	harness.Equal(t, "the group's offset", committed["orders"][0].At, 1)
	harness.Must(t, c.Controller().Reassign("orders", "0,1"))
	c.AwaitStates("orders", "0: 0,1")
	c.AwaitIdentical("orders")

	// The way back is refused while another broker has replicas.
	both := filepath.Join(t.TempDir(), "both.json")
	harness.Output(t, "", klamm("metadata", "export", first.File(), "--file", both))
	refused(klamm("metadata", "import", "--override", "log.dirs="+t.TempDir(), "--file", both), "brokers [1] have replicas")
	harness.Must(t, c.Controller().Reassign("orders", "0"))
	c.AwaitReplicas("orders", "0")
	c.Brokers[1].Stop()
	first.Stop()
	back := filepath.Join(t.TempDir(), "back.json")
	harness.Output(t, "", klamm("metadata", "export", first.File(), "--file", back))
	harness.Output(t, "", klamm("metadata", "import", "--override", "log.dirs="+embeddedBroker.Dir, "--file", back))
	embeddedBroker.Start()
	embeddedBroker.AwaitValues(harness.Fetch{Topic: "orders"}, "a", "b")
}
