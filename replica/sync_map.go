package replica

import (
	"iter"
	"sync"
)

// syncMap is a typed sync.Map. Every request does lookups in one, without a lock.
type syncMap[K comparable, V comparable] struct{ entries sync.Map }

func (t *syncMap[K, V]) get(key K) (V, bool) {
	found, _ := t.entries.Load(key)
	value, ok := found.(V)
	return value, ok
}

func (t *syncMap[K, V]) put(key K, value V) { t.entries.Store(key, value) }

func (t *syncMap[K, V]) remove(key K) { t.entries.Delete(key) }

func (t *syncMap[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, value := range t.entries.Range {
			if !yield(value.(V)) {
				return
			}
		}
	}
}
