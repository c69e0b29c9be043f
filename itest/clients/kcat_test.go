package clients

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

type kcat struct {
	t         *testing.T
	bootstrap string
}

func openKcat(t *testing.T, bootstrap string) driver { return &kcat{t: t, bootstrap: bootstrap} }

func (k *kcat) produce(topic string, partition int32, codec string, values []string) {
	k.send(topic, partition, values, "-X", "compression.codec="+codec)
}

// transact relies on kcat's committing at the end of its input.
func (k *kcat) transact(tx transaction) {
	k.send(tx.Topic, 0, tx.Values, "-X", "transactional.id="+tx.ID, "-m", fmt.Sprint(harness.Timeout.Seconds()))
}

func (k *kcat) send(topic string, partition int32, values []string, options ...string) {
	args := []string{"-P", "-t", topic, "-p", fmt.Sprint(partition), "-k", recordKey, "-H", headerName + "=" + headerValue}
	harness.Output(k.t, strings.Join(values, "\n")+"\n", harness.Kcat(k.t, k.bootstrap, append(args, options...)...))
}

func (k *kcat) join(group, topic string) member {
	args := []string{"-q", "-u", "-f", resultPrefix + `%s\n`, "-X", "auto.offset.reset=earliest", "-X", fmt.Sprint("session.timeout.ms=", sessionTimeout.Milliseconds())}
	for _, interval := range []string{"heartbeat.interval.ms", "auto.commit.interval.ms", "fetch.wait.max.ms"} {
		args = append(args, "-X", fmt.Sprint(interval, "=", pollInterval.Milliseconds()))
	}
	return spawnMember(k.t, harness.Kcat(k.t, k.bootstrap, append(args, "-G", group, topic)...))
}

func (k *kcat) replicaCounts(topic string) (counts []int) {
	var metadata struct {
		Topics []struct {
			Partitions []struct{ Replicas []struct{ ID int32 } }
		}
	}
	listing := harness.Output(k.t, "", harness.Kcat(k.t, k.bootstrap, "-L", "-J", "-t", topic, "-m", fmt.Sprint(harness.Timeout.Seconds())))
	harness.Must(k.t, json.Unmarshal([]byte(listing), &metadata))
	for _, partition := range metadata.Topics[0].Partitions {
		counts = append(counts, len(partition.Replicas))
	}
	return counts
}
