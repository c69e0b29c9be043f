package harness

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Requests returns the requests kept so far, oldest first.
func (tap *Tap) Requests() []kmsg.Request {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	return slices.Clone(tap.requests)
}
