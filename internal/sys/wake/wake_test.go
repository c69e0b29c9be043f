package wake

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSignalsMergeAndASleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		s := NewSignal()
		s.Send()
		s.Send()
		began := time.Now()
		if !On(ctx, s, time.Millisecond) || !On(ctx, s, time.Second) || time.Since(began) != time.Second {
			t.Errorf("two signals and two sleeps took %v", time.Since(began))
		}
		if After(ctx, time.Hour) || time.Since(began) != time.Minute {
			t.Errorf("a sleep outlasted its context, until %v", time.Since(began))
		}
	})
}
