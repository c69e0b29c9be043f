package metadata

import (
	"hash/maphash"
	"maps"
)

const shardCount = 256

var shardSeed = maphash.MakeSeed()

// sharedMap is an immutable map that shares its unchanged shards with the one
// it was made from, so that a small update of a large cluster copies little.
// The zero value is empty.
type sharedMap[K comparable, V any] [shardCount]map[K]V

func shardOf[K comparable](key K) uint64 { return maphash.Comparable(shardSeed, key) % shardCount }

func (m *sharedMap[K, V]) get(key K) (V, bool) {
	v, ok := m[shardOf(key)][key]
	return v, ok
}

func (m *sharedMap[K, V]) values(yield func(V) bool) {
	for _, shard := range m {
		for _, v := range shard {
			if !yield(v) {
				return
			}
		}
	}
}

// mapEditor changes a copy of a sharedMap that no reader has seen yet.
type mapEditor[K comparable, V any] struct {
	m     *sharedMap[K, V]
	owned [shardCount]bool
}

// shard returns the shard for key, ready to be written.
func (e *mapEditor[K, V]) shard(key K) map[K]V {
	i := shardOf(key)
	if !e.owned[i] {
		e.owned[i] = true
		if e.m[i] = maps.Clone(e.m[i]); e.m[i] == nil {
			e.m[i] = make(map[K]V)
		}
	}
	return e.m[i]
}

// remove lets go of a shard that it empties, since a map never shrinks.
func (e *mapEditor[K, V]) remove(key K) {
	shard := e.shard(key)
	if delete(shard, key); len(shard) == 0 {
		i := shardOf(key)
		e.m[i], e.owned[i] = nil, false
	}
}
