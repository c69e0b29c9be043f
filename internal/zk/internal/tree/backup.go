package tree

import "maps"

// Backup returns a function that ends every session, and puts the persistent nodes,
// their versions and the zxid back to what they are now. It does not call Persist.
func (t *Tree) Backup() (restore func()) {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	nodes, zxid := maps.Clone(t.nodes), t.zxid
	return func() {
		for _, s := range t.Sessions() {
			_ = s.Close() // cannot fail
		}
		t.writeMu.Lock()
		defer t.writeMu.Unlock()
		t.mu.Lock()
		defer t.mu.Unlock()
		clear(t.nodes)
		clear(t.children)
		t.zxid = zxid
		for name, node := range nodes {
			if node.Stat.EphemeralOwner == 0 {
				t.put(name, node)
			}
		}
	}
}
