// Package logstore owns the bytes of a broker's partitions, in Apache Kafka
// 3.9's files: segments, indexes, leader epochs, producer state and
// checkpoints. It recovers them after a crash, applies retention, and runs the
// log cleaner. It knows nothing of the network or of replication: its caller
// says where the high watermark is. Errors carry Kafka's codes.
//
// It is not a stable API, and is free to change. The Go API for users is package server.
//
// # What is durable
//
// A killed process loses nothing that was appended. A power cut may take the
// records at and above a log's synced offset, and nothing below it. That offset
// moves on request, after a roll, under the flush settings, and at shutdown. Package
// internal/flush owns it, and the recovery point below it. A truncation is
// durable when it returns. Package internal/checkpoint writes the other
// offsets periodically, and internal/recovery reads it all back.
//
// Lock order: Store.partitionLocks, Log.layoutMu, Log.writeMu, the checkpoint
// files' lock, Store.mu, Log.mu, the flusher's lock. The last three are never
// held during I/O. A read takes only Log.mu, unless it meets damage or the
// segments keep changing. Callbacks run with no lock held.
//
// An idle log has no goroutine, no timer and no descriptor of its own. Load
// starts a fixed number of goroutines, a log borrows one while it flushes, and
// Close waits for them all.
package logstore
