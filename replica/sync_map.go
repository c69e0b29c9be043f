package replica

import (
	"sync"
)

// syncMap is a typed sync.Map. Every request does lookups in one, without a lock.
type syncMap[K comparable, V comparable] struct{ entries sync.Map }

func (m *syncMap[K, V]) get(key K) (V, bool) {
	found, _ := m.entries.Load(key)
	value, ok := found.(V)
	return value, ok
}

func (m *syncMap[K, V]) put(key K, value V) { m.entries.Store(key, value) }

func (m *syncMap[K, V]) remove(key K) { m.entries.Delete(key) }

func (m *syncMap[K, V]) values(yield func(V) bool) {
	for _, value := range m.entries.Range {
		if !yield(value.(V)) {
			return
		}
	}
}
