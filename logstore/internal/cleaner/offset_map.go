package cleaner

import (
	"hash/maphash"
	"math/bits"
)

// slot is empty while its offset is 0, so it holds the offset plus one.
type slot struct {
	hash   [2]uint64
	offset int64
}

const (
	slotBytes    = 24
	initialSlots = 1024
)

// offsetMap knows the newest offset of each key, by a 128-bit hash whose seeds no
// producer can know. It starts small and doubles up to its limit.
type offsetMap struct {
	seeds      [2]maphash.Seed
	slots      []slot
	used       int
	maxSlots   int
	doublings  int // still to come
	loadFactor float64
}

func newOffsetMap(maxBytes int64, loadFactor float64) *offsetMap {
	m := &offsetMap{
		seeds:      [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		maxSlots:   int(max(maxBytes/slotBytes, 2)),
		loadFactor: min(loadFactor, 0.95),
	}
	m.doublings = bits.Len(uint(m.maxSlots / initialSlots))
	m.slots = make([]slot, m.maxSlots>>m.doublings)
	return m
}

func (m *offsetMap) hash(key []byte) [2]uint64 {
	return [2]uint64{maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)}
}

// find returns the slot that holds the hash, or the empty one that would.
func (m *offsetMap) find(hash [2]uint64) *slot {
	i, _ := bits.Mul64(hash[0], uint64(len(m.slots)))
	for m.slots[i].offset != 0 && m.slots[i].hash != hash {
		if i++; i == uint64(len(m.slots)) {
			i = 0
		}
	}
	return &m.slots[i]
}

// get returns the key's newest offset, or -1.
func (m *offsetMap) get(key []byte) int64 { return m.find(m.hash(key)).offset - 1 }

// put records an offset, and fails if the key is new and the map is full.
func (m *offsetMap) put(key []byte, offset int64) bool {
	hash := m.hash(key)
	s := m.find(hash)
	if s.offset == 0 {
		if m.doublings > 0 && m.used >= len(m.slots)/2 {
			m.grow()
			s = m.find(hash)
		}
		if m.doublings == 0 && m.used >= max(int(m.loadFactor*float64(len(m.slots))), 1) {
			return false
		}
		m.used++
	}
	*s = slot{hash, offset + 1}
	return true
}

func (m *offsetMap) grow() {
	old := m.slots
	m.doublings--
	m.slots = make([]slot, m.maxSlots>>m.doublings)
	for _, s := range old {
		if s.offset != 0 {
			*m.find(s.hash) = s
		}
	}
}
