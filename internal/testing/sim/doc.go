// Package sim runs whole clusters of the real code in one process, on a disk, a
// network, a znode store and a clock that are all simulated. A seed chooses the
// cluster, the work and the faults. Package judge does the work and holds the
// cluster to its answers; this one adds the checks that need a view of every
// write to the store and every disk operation.
//
// It consists of tests, and takes only their locks. Nothing waits under one.
package sim
