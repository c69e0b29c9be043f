package tree

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/klamm-mq/klamm/internal/zk/internal/watch"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// transaction stages a Multi without changing the tree, so that a failure needs no rollback.
type transaction struct {
	tree *Tree
	// newStat is the Stat of an ephemeral node that this write creates.
	newStat    znode.Stat
	staged     map[string]*Node // nil for a deleted node
	childDelta map[string]int
	durable    map[string]struct{}
	fired      []watch.Key
}

func newTransaction(t *Tree, newStat znode.Stat) *transaction {
	return &transaction{
		tree:       t,
		newStat:    newStat,
		staged:     make(map[string]*Node),
		childDelta: make(map[string]int),
		durable:    make(map[string]struct{}),
	}
}

func (tx *transaction) node(name string) *Node {
	if node, ok := tx.staged[name]; ok {
		return node
	}
	return tx.tree.nodes[name]
}

func (tx *transaction) stage(name string, node *Node, durable bool) {
	tx.staged[name] = node
	if durable {
		tx.durable[name] = struct{}{}
	}
}

func (tx *transaction) add(op znode.Op) (znode.Result, error) {
	switch op.Kind {
	case znode.OpCreate, znode.OpCreateEphemeral, znode.OpCreateSequential:
		return tx.create(op)
	case znode.OpSet:
		return tx.set(op)
	case znode.OpDelete:
		return znode.Result{}, tx.delete(op)
	default:
		_, err := tx.check(op)
		return znode.Result{}, err
	}
}

func (tx *transaction) check(op znode.Op) (Node, error) {
	node := tx.node(op.Path)
	switch {
	case node == nil:
		return Node{}, znode.ErrNoNode
	case op.Version != znode.AnyVersion && op.Version != node.Stat.Version:
		return Node{}, znode.ErrBadVersion
	}
	return *node, nil
}

func (tx *transaction) create(op znode.Op) (znode.Result, error) {
	name, parentName := op.Path, path.Dir(op.Path)
	parent, err := tx.check(znode.Check(parentName, znode.AnyVersion))
	if err != nil {
		return znode.Result{}, err
	}
	if op.Kind == znode.OpCreateSequential {
		name = fmt.Sprintf("%s%010d", name, parent.ChildrenCreated)
	}
	switch {
	case tx.node(name) != nil:
		return znode.Result{}, znode.ErrNodeExists
	case parent.Stat.EphemeralOwner != 0:
		return znode.Result{}, znode.ErrEphemeralParent
	}
	node := &Node{Data: bytes.Clone(op.Data), Stat: tx.newStat}
	durable := op.Kind != znode.OpCreateEphemeral
	if durable {
		node.Stat.EphemeralOwner = 0
	}
	parent.ChildrenCreated++
	tx.stage(parentName, &parent, durable)
	tx.stage(name, node, durable)
	tx.childDelta[parentName]++
	tx.fired = append(tx.fired, existenceKeys(name)...)
	return znode.Result{Path: name}, nil
}

func (tx *transaction) set(op znode.Op) (znode.Result, error) {
	node, err := tx.check(op)
	if err != nil {
		return znode.Result{}, err
	}
	node.Data = bytes.Clone(op.Data)
	node.Stat.Version++
	node.Stat.ModifiedZxid = tx.newStat.CreatedZxid
	tx.stage(op.Path, &node, node.Stat.EphemeralOwner == 0)
	tx.fired = append(tx.fired, watch.Key{Path: op.Path, Kind: znode.WatchData})
	return znode.Result{Stat: node.Stat}, nil
}

func (tx *transaction) delete(op znode.Op) error {
	node, err := tx.check(op)
	if err != nil {
		return err
	}
	if len(tx.tree.children[op.Path])+tx.childDelta[op.Path] > 0 {
		return znode.ErrNotEmpty
	}
	tx.stage(op.Path, nil, node.Stat.EphemeralOwner == 0)
	tx.childDelta[path.Dir(op.Path)]--
	tx.fired = append(tx.fired, existenceKeys(op.Path)...)
	return nil
}

// durableChanges returns the changes that must survive a restart, sorted by path.
func (tx *transaction) durableChanges() []Change {
	changes := make([]Change, 0, len(tx.durable))
	for _, name := range slices.Sorted(maps.Keys(tx.durable)) {
		node := tx.staged[name]
		if node != nil && node.Stat.EphemeralOwner != 0 {
			node = nil // deleted, then made again as an ephemeral
		}
		changes = append(changes, Change{Path: name, Node: node})
	}
	return changes
}

// existenceKeys returns the watches that a node's creation or deletion fires.
func existenceKeys(name string) []watch.Key {
	return []watch.Key{
		{Path: name, Kind: znode.WatchData},
		{Path: name, Kind: znode.WatchChildren},
		{Path: path.Dir(name), Kind: znode.WatchChildren},
	}
}
