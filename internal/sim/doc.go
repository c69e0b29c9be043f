// Package sim runs whole clusters of the real code in one process, on a disk, a
// network, a znode store and a clock that are all simulated. A seed chooses the
// cluster, the work and the faults. It consists of tests, and takes only their
// locks.
package sim
