// Package itest tests Klamm from outside: real processes, a real ZooKeeper and
// stock clients. It holds only tests; docs/internals/testing.md says how to run
// them.
package itest
