// Package replica owns each local partition's role, its leader's view of the
// in-sync replicas (ISR), and its high watermark. Package logstore owns the
// bytes, and the controller chooses leaders.
//
// Lock order: Manager.control, partition.role, partition.mu, then the log's
// locks. The locks of fetch sessions, fetchers, throttles and the proposer are
// leaves. No lock is held across a network call or a wait.
//
// Manager starts every goroutine, and Close waits for them: the fetchers, one
// that sends ISR changes and one that looks for laggards. A parked request has
// no goroutine but its caller's. The partition that changed wakes it.
package replica
