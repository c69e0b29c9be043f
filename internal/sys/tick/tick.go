// Package tick is a logical clock, which orders events in this process. Unlike the
// time, it tells before from after however close two events are. It takes no locks.
package tick

import "sync/atomic"

// Tick is a reading of the clock. Zero is before every event.
type Tick uint64

var clock atomic.Uint64

// Next marks an event. Now is less than the result before it, and never after it.
func Next() Tick { return Tick(clock.Add(1)) }

// Now reads the clock, without moving it.
func Now() Tick { return Tick(clock.Load()) }
