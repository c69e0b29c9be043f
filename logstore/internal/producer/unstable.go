package producer

import (
	"cmp"
	"math"
	"slices"
)

// UnstableTxns holds the transactions that hold back the last stable offset: those
// that are open, and those whose marker is not committed yet. It is apart from
// State because it follows the high watermark, which never waits for an append.
type UnstableTxns struct {
	txns []txnRange // by first offset
}

type txnRange struct{ first, marker int64 }

const stillOpen = math.MaxInt64

// UnstableTxns returns the open transactions.
func (s *State) UnstableTxns() UnstableTxns {
	var u UnstableTxns
	for _, first := range s.openTxns {
		u.txns = append(u.txns, txnRange{first, stillOpen})
	}
	return u
}

// Apply records what State.Apply returned.
func (u *UnstableTxns) Apply(change TxnChange) {
	if change.Began {
		u.txns = append(u.txns, txnRange{change.Txn.FirstOffset, stillOpen})
	}
	if !change.Ended {
		return
	}
	i, found := slices.BinarySearchFunc(u.txns, change.Txn.FirstOffset, func(txn txnRange, first int64) int { return cmp.Compare(txn.first, first) })
	switch {
	case !found:
	case i > 0 && u.txns[i-1].marker == stillOpen:
		// It cannot matter: the earlier transaction will have the later marker.
		u.txns = slices.Delete(u.txns, i, i+1)
	default:
		u.txns[i].marker = change.Txn.LastOffset
	}
}

// LastStable drops the transactions whose markers lie below the high watermark,
// and returns the last stable offset.
func (u *UnstableTxns) LastStable(highWatermark int64) int64 {
	committed := 0
	for committed < len(u.txns) && u.txns[committed].marker < highWatermark {
		committed++
	}
	if committed > 0 {
		u.txns = slices.Delete(u.txns, 0, committed)
	}
	if len(u.txns) == 0 {
		return highWatermark
	}
	return min(u.txns[0].first, highWatermark)
}
