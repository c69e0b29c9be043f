package files

import "runtime"

// Yield comes before a system call that may take long, such as a read of old data.
//
// The thread that takes a request from Go's network poller leaves nobody polling,
// and a system call keeps its processor for up to 20 ms. Other connections would
// wait that long, however many cores are idle. Yielding wakes a thread to poll.
func Yield() { runtime.Gosched() }
