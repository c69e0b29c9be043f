package logstore

import (
	"slices"
	"sync"
	"time"
)

const (
	// minJump is the least that counts as a jump of the wall clock.
	minJump = time.Second
	// maxJumps bounds the jumps that are remembered one by one.
	maxJumps = 16
)

// clock measures ages. It compares the wall clock with the monotonic one, so that
// a jump forward makes nothing older. Its lock is a leaf.
type clock struct {
	mu    sync.Mutex
	start time.Time
	lead  time.Duration // what the wall clock had gained when it was last read
	jumps []jump
}

// jump is a step forward of the wall clock, noticed at a monotonic time since start.
type jump struct{ at, size time.Duration }

// begin has the clock look out for jumps from here on.
func (c *clock) begin() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.start = time.Now()
}

// ago returns the Unix milliseconds before which everything is older than period.
func (c *clock) ago(period time.Duration) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	var jumped time.Duration
	if !c.start.IsZero() {
		jumped = c.jumpedWithin(period, now.Sub(c.start), now.Round(0).Sub(c.start.Round(0)))
	}
	return now.UnixMilli() - period.Milliseconds() - jumped.Milliseconds()
}

// jumpedWithin takes the time since start by each clock, and returns how far the
// wall clock has jumped forward in the last period.
func (c *clock) jumpedWithin(period, monotonic, wall time.Duration) (total time.Duration) {
	if size := wall - monotonic - c.lead; size >= minJump {
		c.jumps = append(c.jumps, jump{monotonic, size})
	}
	c.lead = wall - monotonic
	if len(c.jumps) > maxJumps {
		c.jumps[1].size += c.jumps[0].size
		c.jumps = slices.Delete(c.jumps, 0, 1)
	}
	for _, j := range c.jumps {
		if monotonic-j.at <= period {
			total += j.size
		}
	}
	return total
}
