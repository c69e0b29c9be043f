// Package logstore owns the bytes of a broker's partitions, in Apache Kafka
// 3.9's files: segments, indexes, leader epochs, producer state and
// checkpoints. It recovers them after a crash, and applies retention and
// compaction. It knows nothing of the network or of replication: its caller
// says where the high watermark is. Errors carry Kafka's codes.
//
// Lock order: a partition's stripe in Store.stripes, Log.layoutMu, Log.writeMu,
// logDir.checkpointMu, Store.mu, Log.mu. The last two are never held during
// I/O, and a read takes only Log.mu unless it meets damage or is overtaken
// time and again. Callbacks run with no lock held.
//
// An idle log has no goroutine, no timer and no descriptor of its own. Load
// starts a fixed number of goroutines, a log borrows one while it owes an
// fsync, and Close waits for them all.
package logstore
