package late

import "github.com/klamm-mq/klamm/internal/sys/tick"

// generationSize is half the number of writers that are remembered.
const generationSize = 100_000

// recentWriters is a map that forgets the writers that have gone unused longest. The
// zero value is empty.
type recentWriters[V any] struct {
	newer, older  map[Writer]V
	lastForgotten tick.Tick
}

func (r *recentWriters[V]) get(w Writer) (value V, found bool) {
	if value, found = r.newer[w]; !found {
		if value, found = r.older[w]; found {
			r.put(w, value)
		}
	}
	return value, found
}

func (r *recentWriters[V]) put(w Writer, value V) {
	if r.newer == nil || len(r.newer) >= generationSize {
		if r.older != nil {
			r.lastForgotten = tick.Next()
		}
		r.newer, r.older = map[Writer]V{}, r.newer
	}
	r.newer[w] = value
}
