package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/cli/metadata"
	"github.com/klamm-mq/klamm/internal/testing/checker"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// metadataBackup is the znodes at one time, both as an export and as ZooKeeper's snapshot.
type metadataBackup struct {
	export          metadata.Tree
	restoreSnapshot func()
	// processes ran when it was made.
	processes []*process
}

// restoreMetadata backs up the znodes, creates a topic, and later restores the backup.
func (in injection) restoreMetadata() {
	c := in.c
	if c.restoring.Swap(true) {
		return
	}
	defer c.restoring.Store(false)
	b := c.backUpMetadata()
	name := fmt.Sprint("later", in.random.Uint32())
	c.Logf("ADMIN: creates %s: %v", name, c.FillTopic(name))
	time.Sleep(within(in.random, 15*time.Second))
	in.whileAllAreDown(func(*machine) {
		// The controller compares only the replicas that the backup lists.
		var outgrown bool
		if c.monitor.locked(func() { outgrown = c.monitor.outgrewBackup }); outgrown {
			return
		}
		// A snapshot of the generations that the brokers were killed in looks like no restore.
		c.restore(b, !slices.ContainsFunc(b.processes, (*process).mayHaveLatestGeneration))
	})
}

func (p *process) mayHaveLatestGeneration() bool {
	now := p.m.current()
	return now == p || !now.published.Load()
}

func (c *cluster) backUpMetadata() (b metadataBackup) {
	mon := c.monitor
	mon.locked(func() { mon.backedUp, mon.outgrewBackup = maps.Clone(mon.znodes.Topics), false })
	b.export = c.readZnodes()
	b.restoreSnapshot = c.store.Backup()
	for _, m := range c.machines {
		b.processes = append(b.processes, m.current())
	}
	c.Logf("STORE: is backed up")
	return b
}

// withStore retries use until the other faults let it succeed.
func (c *cluster) withStore(use func(context.Context, znode.Session) error) {
	for ctx := c.t.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if session, err := c.store.Connect(ctx); err == nil {
			err = use(ctx, session)
			if session.Close(); err == nil {
				return
			}
		}
	}
}

func (c *cluster) readZnodes() (tree metadata.Tree) {
	c.withStore(func(ctx context.Context, session znode.Session) (err error) {
		tree, err = metadata.Read(ctx, session)
		return err
	})
	return tree
}

// restore replaces the znodes while every broker is down.
func (c *cluster) restore(b metadataBackup, asSnapshot bool) {
	mon := c.monitor
	mon.locked(func() { mon.restoring = true })
	c.restored.Store(true)
	c.NoteRestore()
	if asSnapshot {
		c.recordFault(snapshotRestores, "ZooKeeper is restored from a snapshot")
		b.restoreSnapshot()
	} else {
		c.recordFault(imports, "an export is imported into an empty ZooKeeper")
		c.emptyStore()
		c.withStore(func(ctx context.Context, session znode.Session) error {
			const maxReservedID = 1000
			if err := b.export.Write(ctx, session, maxReservedID); !errors.Is(err, metadata.ErrNotEmpty) {
				return err
			}
			return nil // the last attempt lost only its response
		})
	}
	for _, m := range c.machines {
		mon.onDiskTrouble(m)
		m.mu.Lock()
		m.lostAt, m.backup = time.Now(), backup{} // the metadata can no longer tell that it is old
		m.mu.Unlock()
	}
	mon.onRestore(c.readZnodes())
}

func (mon *monitor) onRestore(tree metadata.Tree) {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	former := mon.znodes.Topics
	mon.znodes, mon.restoring = checker.NewZnodeHistory(), false
	for _, node := range tree {
		if node.Data == nil {
			continue
		}
		if err := mon.znodes.Observe(node.Path, []byte(*node.Data)); err != nil {
			mon.c.Failf("%v", err)
		}
	}
	for name := range former {
		if _, known := mon.znodes.Topics[name]; !known {
			mon.forgotten[name] = true
		}
	}
}
