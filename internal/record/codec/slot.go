package codec

import (
	"math/rand/v2"
	"runtime"
	"sync"
)

// largeBytes is the buffer, or the zstd window, that every Slot may have. Only
// one Slot at a time may have more.
const largeBytes = 8 << 20

var (
	// The work is all CPU, so more slots would not finish it sooner. Twice the
	// processors lets small batches pass a long one.
	slots = make([]Slot, 2*max(runtime.GOMAXPROCS(0), 2))
	large sync.Mutex
)

// Slot is the right to compress and decompress for a client. Its holder must
// not block, nor acquire another.
type Slot struct {
	mu      sync.Mutex
	isLarge bool
	_       [52]byte // keeps neighbours off one cache line
}

// Acquire waits for a Slot.
func Acquire() *Slot {
	first := rand.IntN(len(slots))
	for i := range slots {
		if s := &slots[(first+i)%len(slots)]; s.mu.TryLock() {
			return s
		}
	}
	s := &slots[first]
	s.mu.Lock()
	return s
}

// Release gives the Slot back, after its Readers are closed. A nil Slot is
// allowed.
func (s *Slot) Release() {
	if s == nil {
		return
	}
	if s.isLarge {
		s.isLarge = false
		large.Unlock()
	}
	s.mu.Unlock()
}

// enlarge waits for the right to exceed largeBytes.
func (s *Slot) enlarge() {
	if s != nil && !s.isLarge {
		large.Lock()
		s.isLarge = true
	}
}
