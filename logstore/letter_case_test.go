package logstore

import (
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/casefs"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

var capitalOrders = topic.Partition{Topic: "Orders", Index: 0}

func TestATopicNeverGetsAnothersDirectoryOnADiskThatIgnoresCase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, casefs.New(memfs.New(), "/a")).open()
		fx.log(capitalOrders)
		for range 2 {
			// Without a topic id, nothing but the name tells the two apart.
			_, err := fx.Create(orders, CreateOptions{IsNew: true})
			fx.wantError(err, kerr.KafkaStorageError)
			fx.must(fx.Delete(orders))
			_, err = fx.disk.Stat("/a/Orders-0")
			fx.must(err)
			fx.restart()
		}
		fx.must(fx.Delete(capitalOrders))
		fx.log(orders)
	})
}

func TestNamesThatDifferInCaseDoNotMoveOntoOneDiskThatIgnoresIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		fx := newFixture(t, disk, "/a", "/b").open()
		fx.log(capitalOrders)
		fx.log(orders)
		fx.restart(func() { fx.disk = casefs.New(disk, "/a") })
		fx.wantError(fx.AlterReplicaLogDir(orders, "/a"), kerr.KafkaStorageError)
		fx.must(fx.AlterReplicaLogDir(capitalOrders, "/b"))
		synctest.Wait()
		fx.equal("the logs", len(fx.Logs()), 2)
	})
}
