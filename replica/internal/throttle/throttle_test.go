package throttle

import (
	"testing"
	"time"
)

func TestAFetchIsDelayedUntilTheRateIsBackUnderTheLimit(t *testing.T) {
	var throttle Throttle
	now := time.Unix(1e9, 0)
	wantDelay := func(want time.Duration) {
		t.Helper()
		if got := throttle.Delay(now); got != want {
			t.Fatalf("delay = %v, want %v", got, want)
		}
	}
	wantDelay(0)
	throttle.Record(500, 1000, now)
	throttle.Record(1500, 1000, now)
	wantDelay(2 * time.Second)

	now = now.Add(time.Hour) // idle time earns no credit
	throttle.Record(1000, 1000, now)
	wantDelay(time.Second)

	throttle.Record(1<<30, 0, now)
	wantDelay(maxDelay)
	throttle.Reset()
	wantDelay(0)
}
