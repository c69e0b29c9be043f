package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

var retry = Exponential{First: 10 * time.Millisecond, Max: time.Second}

func TestTheDelayDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{0: retry.First, 1: 2 * retry.First, 6: 64 * retry.First, 7: retry.Max, 63: retry.Max, 1 << 30: retry.Max} {
		if got := retry.Delay(failures); got != want {
			t.Errorf("after %d failures: got %v, want %v", failures, got, want)
		}
	}
}

func TestAWaitEndsEarlyWhenWokenOrCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		woken := make(chan struct{})
		close(woken)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		began := time.Now()
		if !retry.Wait(t.Context(), 0, nil) || !retry.Wait(t.Context(), 9, woken) || retry.Wait(cancelled, 9, nil) {
			t.Error("only a cancelled wait should report false")
		}
		if waited := time.Since(began); waited != retry.First {
			t.Errorf("waited %v in all", waited)
		}
	})
}
