package acceptance

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func TestCommandsThatNeedTheControllerFailWithoutOne(t *testing.T) {
	t.Parallel()
	tc := startCluster(t, 1)
	tc.ok("topics --create --topic orders")
	session, err := tc.store.Connect(t.Context())
	must(t, err)
	defer session.Close()
	_, err = session.Multi(t.Context(), znode.Delete(znode.ControllerPath, znode.AnyVersion),
		znode.CreateEphemeral(znode.ControllerPath, []byte(`{"version":1,"brokerid":9,"timestamp":"0"}`)))
	must(t, err)

	quickly := tc.file("quick.properties", "default.api.timeout.ms=300")
	tc.await(func() error {
		return tc.run("reassign-partitions --list --command-config "+quickly).expect(1, "controller")
	})
	for _, line := range []string{
		"leader-election --election-type preferred --all-topic-partitions",
		"leader-election --election-type unclean --all-topic-partitions --json",
		"leader-election --election-type preferred --topic orders --partition 0",
		"topics --create --topic other",
		"topics --alter --topic orders --partitions 2",
		"topics --delete --topic orders",
	} {
		tc.fails(line+" --command-config "+quickly, "controller")
	}
}
