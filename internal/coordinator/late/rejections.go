package late

import (
	"sync"
	"sync/atomic"
	"time"
)

// rejectionMemory is how long a producer may go on sending before it learns that a batch
// was rejected. It is the longest default request timeout among clients.
const rejectionMemory = time.Minute

// Rejections remembers the batches that were rejected lately. A log takes any sequence
// number from a producer that it does not know, whose state may have expired. So nothing
// else keeps the second batch from being written before a rejected first one.
//
// The zero value is empty. It is safe for concurrent use.
type Rejections struct {
	any atomic.Bool

	mu     sync.Mutex
	lowest recentWriters[rejection]
	latest time.Time
}

type rejection struct {
	sequence int32
	at       time.Time
}

// Any reports whether there may be a rejection to look up. It takes no lock.
func (r *Rejections) Any() bool { return r.any.Load() }

// Add notes that the batch with the given base sequence was rejected.
func (r *Rejections) Add(w Writer, sequence int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = time.Now()
	if earlier, ok := r.find(w, r.latest); !ok || sequence <= earlier {
		r.lowest.put(w, rejection{sequence, r.latest})
	}
	r.any.Store(true)
}

// Lowest returns the lowest base sequence among a writer's rejected batches.
func (r *Rejections) Lowest(w Writer) (sequence int32, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.latest) >= rejectionMemory {
		r.lowest = recentWriters[rejection]{}
		r.any.Store(false)
	}
	return r.find(w, now)
}

func (r *Rejections) find(w Writer, now time.Time) (sequence int32, found bool) {
	rejected, found := r.lowest.get(w)
	return rejected.sequence, found && now.Sub(rejected.at) < rejectionMemory
}
