package server

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/sys/vfs/casefs"
)

func TestANameThatDiffersOnlyInCaseIsRefusedIfAnyDiskIgnoresCase(t *testing.T) {
	// Broker 0 is the controller, and there is no broker 2.
	for ignoring, want := range []*kerr.Error{kerr.InvalidTopicException, kerr.InvalidTopicException, nil} {
		withMemCluster(t, func(c *memCluster) {
			var brokers []*Server
			for id, disk := range c.disks {
				host := fmt.Sprint("broker", id)
				env := Environment{FS: disk, Network: c.net.Host(host), Store: c.tree}
				if id == ignoring {
					env.FS = casefs.New(disk, "/data")
				}
				opts := testOptions(c.t, "zookeeper.connect=in-memory", "log.dirs=/data", fmt.Sprint("broker.id=", id), "listeners=PLAINTEXT://"+host+":9092")
				brokers = append(brokers, startBrokerIn(c.t, env, opts))
			}
			synctest.Wait()
			req := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000}
			for _, name := range []string{"Orders", "orders"} {
				req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 2})
			}
			results := brokers[0].controller.CreateTopics(c.t.Context(), req).Topics
			wantCode(c.t, results[0].ErrorCode, nil)
			wantCode(c.t, results[1].ErrorCode, want)
		})
	}
}
