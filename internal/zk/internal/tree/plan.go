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

// plan works a Multi out beside the tree, so that a refusal needs no undoing.
type plan struct {
	tree *Tree
	// birth is the Stat of an ephemeral node that this write creates.
	birth      znode.Stat
	staged     map[string]*Node // nil for a deleted node
	childDelta map[string]int
	durable    map[string]struct{}
	fired      []watch.Key
}

func newPlan(t *Tree, birth znode.Stat) *plan {
	return &plan{
		tree:       t,
		birth:      birth,
		staged:     make(map[string]*Node),
		childDelta: make(map[string]int),
		durable:    make(map[string]struct{}),
	}
}

func (p *plan) node(name string) *Node {
	if node, ok := p.staged[name]; ok {
		return node
	}
	return p.tree.nodes[name]
}

func (p *plan) stage(name string, node *Node, durable bool) {
	p.staged[name] = node
	if durable {
		p.durable[name] = struct{}{}
	}
}

func (p *plan) add(op znode.Op) (znode.Result, error) {
	switch op.Kind {
	case znode.OpCreate, znode.OpCreateEphemeral, znode.OpCreateSequential:
		return p.create(op)
	case znode.OpSet:
		return p.set(op)
	case znode.OpDelete:
		return znode.Result{}, p.delete(op)
	default:
		_, err := p.check(op)
		return znode.Result{}, err
	}
}

func (p *plan) check(op znode.Op) (Node, error) {
	node := p.node(op.Path)
	switch {
	case node == nil:
		return Node{}, znode.ErrNoNode
	case op.Version != znode.AnyVersion && op.Version != node.Stat.Version:
		return Node{}, znode.ErrBadVersion
	}
	return *node, nil
}

func (p *plan) create(op znode.Op) (znode.Result, error) {
	name, parentName := op.Path, path.Dir(op.Path)
	parent, err := p.check(znode.Check(parentName, znode.AnyVersion))
	if err != nil {
		return znode.Result{}, err
	}
	if op.Kind == znode.OpCreateSequential {
		name = fmt.Sprintf("%s%010d", name, parent.ChildrenCreated)
	}
	switch {
	case p.node(name) != nil:
		return znode.Result{}, znode.ErrNodeExists
	case parent.Stat.EphemeralOwner != 0:
		return znode.Result{}, znode.ErrEphemeralParent
	}
	node := &Node{Data: bytes.Clone(op.Data), Stat: p.birth}
	durable := op.Kind != znode.OpCreateEphemeral
	if durable {
		node.Stat.EphemeralOwner = 0
	}
	parent.ChildrenCreated++
	p.stage(parentName, &parent, durable)
	p.stage(name, node, durable)
	p.childDelta[parentName]++
	p.fired = append(p.fired, existenceKeys(name)...)
	return znode.Result{Path: name}, nil
}

func (p *plan) set(op znode.Op) (znode.Result, error) {
	node, err := p.check(op)
	if err != nil {
		return znode.Result{}, err
	}
	node.Data = bytes.Clone(op.Data)
	node.Stat.Version++
	node.Stat.ModifiedZxid = p.birth.CreatedZxid
	p.stage(op.Path, &node, node.Stat.EphemeralOwner == 0)
	p.fired = append(p.fired, watch.Key{Path: op.Path, Kind: znode.WatchData})
	return znode.Result{Stat: node.Stat}, nil
}

func (p *plan) delete(op znode.Op) error {
	node, err := p.check(op)
	if err != nil {
		return err
	}
	if len(p.tree.children[op.Path])+p.childDelta[op.Path] > 0 {
		return znode.ErrNotEmpty
	}
	p.stage(op.Path, nil, node.Stat.EphemeralOwner == 0)
	p.childDelta[path.Dir(op.Path)]--
	p.fired = append(p.fired, existenceKeys(op.Path)...)
	return nil
}

// durableChanges returns what a restart must see of this write, sorted by path.
func (p *plan) durableChanges() []Change {
	changes := make([]Change, 0, len(p.durable))
	for _, name := range slices.Sorted(maps.Keys(p.durable)) {
		node := p.staged[name]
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
