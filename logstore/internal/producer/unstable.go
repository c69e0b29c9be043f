package producer

import (
	"cmp"
	"math"
	"slices"
)

// Unstable holds the transactions that hold back the last stable offset: those
// that are open, and those whose marker is not committed yet. It is apart from
// Table because it follows the high watermark, which never waits for an append.
type Unstable struct {
	spans []span // by first offset
}

type span struct{ first, marker int64 }

const stillOpen = math.MaxInt64

// Unstable returns the table's open transactions.
func (t *Table) Unstable() Unstable {
	var u Unstable
	for _, first := range t.open {
		u.spans = append(u.spans, span{first, stillOpen})
	}
	return u
}

// Note takes in what Table.Apply returned.
func (u *Unstable) Note(o Outcome) {
	if o.Began {
		u.spans = append(u.spans, span{o.Txn.FirstOffset, stillOpen})
	}
	if !o.Ended {
		return
	}
	i, found := slices.BinarySearchFunc(u.spans, o.Txn.FirstOffset, func(s span, first int64) int { return cmp.Compare(s.first, first) })
	switch {
	case !found:
	case i > 0 && u.spans[i-1].marker == stillOpen:
		// It cannot matter: the earlier transaction will have the later marker.
		u.spans = slices.Delete(u.spans, i, i+1)
	default:
		u.spans[i].marker = o.Txn.LastOffset
	}
}

// LastStable forgets what the high watermark has settled, and returns the last
// stable offset.
func (u *Unstable) LastStable(highWatermark int64) int64 {
	settled := 0
	for settled < len(u.spans) && u.spans[settled].marker < highWatermark {
		settled++
	}
	if settled > 0 {
		u.spans = slices.Delete(u.spans, 0, settled)
	}
	if len(u.spans) == 0 {
		return highWatermark
	}
	return min(u.spans[0].first, highWatermark)
}
