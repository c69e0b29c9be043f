package codec

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// largeBytes is the buffer, or the zstd window, that any Slot may have.
	largeBytes = 8 << 20

	// Work is heavy once it has decompressed freeBytes more than ordinaryRatio times
	// its input, or holds more than largeBytes.
	freeBytes     = 2 << 20
	ordinaryRatio = 32
	// maxHeavyQueue bounds the wait for the heavy Slot.
	maxHeavyQueue = 32
)

var (
	// The work is all CPU, so more slots would not finish it sooner. Twice the
	// processors lets small batches pass a long one.
	slots = make([]Slot, 2*max(runtime.GOMAXPROCS(0), 2))
	// Heavy work queues for a Slot of its own, so that it delays no other work.
	heavySlot  Slot
	heavyQueue atomic.Int32
	// memoryLimit is the argument of SetMemoryLimit.
	memoryLimit atomic.Int64
)

// ErrBusy means that the work may succeed later.
var ErrBusy = errors.New("too many batches that expand greatly are waiting to be decompressed")

var errHeavy = errors.New("the work needs the heavy slot")

// SetMemoryLimit keeps the work in Slots, throughout the process, to about a third of
// the given memory. Zero lifts the limit.
func SetMemoryLimit(memoryBytes int64) { memoryLimit.Store(memoryBytes) }

// Slot is a permit to compress and decompress for a client. Its holder must
// not block. A nil Slot sets no bounds beyond MaxRecordBytes.
type Slot struct {
	mu           sync.Mutex
	outputBudget int64  // the bytes that the work may yet decompress
	spare        []byte // a Reader's buffer, kept here under a memory limit
	tooHeavy     bool
	_            [23]byte // keeps neighbours off one cache line
}

// Run waits for a Slot, and calls work, which must close its Readers. If the
// work proves heavy, its Readers fail, and it is called again in the heavy Slot.
func Run(work func(*Slot) error) error {
	slot := acquire()
	slot.outputBudget, slot.tooHeavy = freeBytes, false
	err := work(slot)
	tooHeavy := slot.tooHeavy
	slot.mu.Unlock()
	if !tooHeavy {
		return err
	}

	defer heavyQueue.Add(-1)
	if heavyQueue.Add(1) > maxHeavyQueue {
		return ErrBusy
	}
	heavySlot.mu.Lock()
	defer heavySlot.mu.Unlock()
	return work(&heavySlot)
}

func acquire() *Slot {
	usable := slots
	if memory := memoryLimit.Load(); memory > 0 {
		usable = slots[:min(max(memory/(16*largeBytes), 2), int64(len(slots)))]
	}
	first := rand.IntN(len(usable))
	for i := range usable {
		if s := &usable[(first+i)%len(usable)]; s.mu.TryLock() {
			return s
		}
	}
	s := &usable[first]
	s.mu.Lock()
	return s
}

func (s *Slot) maxRecordBytes() int {
	if memory := memoryLimit.Load(); s != nil && memory > 0 {
		return int(min(max(memory/16, largeBytes), MaxRecordBytes))
	}
	return MaxRecordBytes
}

func (s *Slot) isOrdinary() bool { return s != nil && s != &heavySlot }

// countInput and countOutput count the bytes that go into Readers, and that come out.
func (s *Slot) countInput(compressed int) {
	if s.isOrdinary() {
		s.outputBudget += ordinaryRatio * int64(compressed)
	}
}

func (s *Slot) countOutput(decompressed int) error {
	if !s.isOrdinary() {
		return nil
	}
	s.outputBudget -= int64(decompressed)
	return s.failIf(s.outputBudget < 0)
}

// checkMemory fails if holding so many bytes at once makes the work heavy.
func (s *Slot) checkMemory(bytes int) error { return s.failIf(s.isOrdinary() && bytes > largeBytes) }

func (s *Slot) failIf(heavy bool) error {
	if heavy {
		s.tooHeavy = true
		return errHeavy
	}
	return nil
}
