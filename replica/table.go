package replica

import (
	"iter"
	"sync"
)

// table is a typed sync.Map: every request looks things up in one, and none of
// them takes a lock to do it.
type table[K comparable, V comparable] struct{ entries sync.Map }

func (t *table[K, V]) get(key K) (V, bool) {
	found, _ := t.entries.Load(key)
	value, ok := found.(V)
	return value, ok
}

func (t *table[K, V]) put(key K, value V) { t.entries.Store(key, value) }

func (t *table[K, V]) remove(key K) { t.entries.Delete(key) }

func (t *table[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, value := range t.entries.Range {
			if !yield(value.(V)) {
				return
			}
		}
	}
}
