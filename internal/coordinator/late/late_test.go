package late

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/tick"
	"github.com/klamm-mq/klamm/logstore"
)

// Package server tests the rest, with requests on connections.

type leadsAll struct{}

func (leadsAll) LeaderSince(topic.Partition) (*logstore.Log, tick.Tick, error) { return nil, 0, nil }

func TestACopyOfAMarkerIsWrittenOnlyIfTheFirstFailed(t *testing.T) {
	ws, marker, timedOut := NewWriters(leadsAll{}), Marker{Transaction: 5}, errors.New("timed out")
	ws.states.put(Writer{}, new(writerState))
	writes := 0
	sendCopy := func(want error, wantWrites int) {
		t.Helper()
		err := ws.WriteMarker(nil, Writer{}, marker, func() error { writes++; return nil })
		if !errors.Is(err, want) || writes != wantWrites {
			t.Fatalf("got %v after %d writes, want %v after %d", err, writes, want, wantWrites)
		}
	}
	if err := ws.WriteMarker(nil, Writer{}, marker, func() error { sendCopy(errMarkerPending, 0); return timedOut }); !errors.Is(err, timedOut) {
		t.Fatalf("the first copy got %v", err)
	}
	sendCopy(nil, 1)
	sendCopy(nil, 1)

	// After an unclean election, a later transaction may have a lower number.
	marker.CoordinatorEpoch, marker.Transaction = 1, 2
	sendCopy(nil, 2)
}

func TestOnlyWritersThatGoUnusedAreForgotten(t *testing.T) {
	var r recentWriters[bool]
	busy, idle := Writer{ProducerID: -1}, Writer{ProducerID: -2}
	r.put(busy, true)
	r.put(idle, true)
	for id := range int64(2 * generationSize) {
		r.put(Writer{ProducerID: id}, true)
		if _, found := r.get(busy); !found {
			t.Fatalf("the busy writer was forgotten after %d others", id)
		}
	}
	if _, found := r.get(idle); found || r.lastForgotten == 0 {
		t.Errorf("the idle writer is remembered: %v; the last was forgotten at %d", found, r.lastForgotten)
	}
}

func TestTheLowestRejectionIsRememberedForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Rejections
		for _, sequence := range []int32{5, 3, 4} {
			r.Add(Writer{}, sequence)
		}
		if sequence, found := r.Lowest(Writer{}); !found || sequence != 3 || !r.Any() {
			t.Errorf("the lowest is %d, %v", sequence, found)
		}
		time.Sleep(rejectionMemory)
		if _, found := r.Lowest(Writer{}); found || r.Any() {
			t.Error("it is still remembered")
		}
	})
}
