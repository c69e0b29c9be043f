// Package sim runs whole clusters of the real broker code in one process, on a simulated
// disk, network, znode store and clock. A seed chooses the cluster, the workloads and
// the faults. Package checker runs the workloads and verifies what clients observe. This
// package adds the checks that need to see every znode write and every disk operation.
//
// It contains only tests. Nothing blocks while holding one of its locks.
package sim
