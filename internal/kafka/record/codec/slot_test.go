package codec

import (
	"errors"
	"runtime"
	"sync"
	"testing"
)

func TestHeavyWorkQueuesApartAndWithinABound(t *testing.T) {
	zstd := Options{Codec: Zstd}
	bomb, data := compress(make([]byte, 2*freeBytes), zstd), sample(70_000)
	heavySlot.mu.Lock()
	var waiting sync.WaitGroup
	for range maxHeavyQueue {
		waiting.Go(func() {
			if out, err := decompress(bomb, zstd); err != nil || len(out) != 2*freeBytes {
				t.Errorf("heavy work gave %d bytes and %v", len(out), err)
			}
		})
	}
	for heavyQueue.Load() < maxHeavyQueue {
		runtime.Gosched()
	}
	if _, err := decompress(bomb, zstd); !errors.Is(err, ErrBusy) {
		t.Errorf("past the bound, got %v", err)
	}
	mustDecompress(t, "ordinary work", compress(data, zstd), zstd, data)
	heavySlot.mu.Unlock()
	waiting.Wait()
}

func TestMemoryLimitAppliesOnlyToWorkForClients(t *testing.T) {
	SetMemoryLimit(16 * largeBytes)
	defer SetMemoryLimit(0)
	readLargeRecord := func(slot *Slot) error {
		r := NewReader(runs(21, 80), Options{Codec: Zstd}, slot)
		defer r.Close()
		_, err := r.More(nil, largeBytes+1<<20)
		return err
	}
	if err := Run(readLargeRecord); !errors.Is(err, ErrTooLarge) {
		t.Errorf("for a client, got %v", err)
	}
	if err := readLargeRecord(nil); err != nil {
		t.Errorf("for the broker itself, got %v", err)
	}
}
