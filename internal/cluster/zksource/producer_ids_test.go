package zksource

import (
	"math"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// firstBlock returns the first id that a broker hands out after it has registered.
func (b *broker) firstBlock() int64 {
	b.c.must(b.SkipProducerIDs(b.c.Context()))
	first, _, err := b.ClaimProducerIDs(b.c.Context())
	b.c.must(err)
	return first
}

func TestANewClusterNumbersItsProducersFromZero(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.write(znode.Create(znode.ControllerEpochPath, znode.EncodeControllerEpoch(1)))
		expect(c, "blocks", []int64{c.newBroker(1).follow().firstBlock(), c.newBroker(2).follow().firstBlock()}, []int64{0, 1000})
	})
}

// The broker that knows of the lost ids stays down, and the others have empty disks.
func TestNoProducerIDIsHandedOutAgainAfterRestores(t *testing.T) {
	for name, backup := range map[string][]byte{
		"before any id":            nil,
		"after the first block":    znode.ProducerIDBlock{Last: 999}.Encode(),
		"after a clock that raced": znode.ProducerIDBlock{Last: 1<<55 - 1}.Encode(),
	} {
		inCluster(t, func(c *cluster) {
			c.write(znode.Create(znode.ControllerEpochPath, znode.EncodeControllerEpoch(2)))
			next, err := znode.NextProducerIDBlock(backup, 0)
			c.must(err)
			used := map[int64]bool{next.First / 1000: true, next.First/1000 + 1: true}
			for range 3 {
				c.write(znode.Set(znode.ProducerIDBlockPath, backup, znode.AnyVersion))
				for id := range int32(3) {
					first := c.newBroker(id).firstBlock()
					if first < next.First || used[first/1000] {
						c.Errorf("a backup from %s: the block from %d is used again", name, first)
					}
					used[first/1000] = true
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestProducerIDsMovePastThoseInTheLogs(t *testing.T) {
	inCluster(t, func(c *cluster) {
		const stored = 1 << 55
		b := c.newBroker(1)
		b.stored.producerIDs = []int64{5, stored, math.MaxInt64}
		b.follow()
		next, err := znode.NextProducerIDBlock([]byte(c.read(znode.ProducerIDBlockPath)), 0)
		c.must(err)
		expect(c, "past the log's, and far from the end", stored < next.First && next.First < 2*stored, true)

		before := c.read(znode.ProducerIDBlockPath)
		again := c.newBroker(1)
		again.stored = b.stored
		again.follow()
		expect(c, "the znode after an ordinary start", c.read(znode.ProducerIDBlockPath), before)
	})
}

func TestProducerIDsGoOnFromKafkasOnlyIfNoBrokerIsMissing(t *testing.T) {
	for liveBrokers, skips := range map[int]bool{1: true, 2: false} {
		inCluster(t, func(c *cluster) {
			c.write(
				znode.Create(znode.ControllerEpochPath, znode.EncodeControllerEpoch(2)),
				znode.Set(znode.ProducerIDBlockPath, znode.ProducerIDBlock{Last: 999}.Encode(), znode.AnyVersion),
			)
			b := c.newBroker(1)
			b.stored = storedLogs{producerIDs: []int64{5}, firstStart: true}
			update := updateMetadata(2, 1, "t")
			update.LiveBrokers = update.LiveBrokers[:liveBrokers]
			b.follow().handle(update)
			expect(c, "skips", b.firstBlock() != 1000, skips)
		})
	}
}
