// Package protocol encodes and decodes Kafka's wire protocol. The messages
// themselves are those of [kmsg]. This package owns what kmsg leaves out or gets
// wrong: frames and headers, a Fetch encoder that does not copy records, and the
// connection that one broker opens to another. The APIs and versions that a
// broker serves are in server/internal/api.
//
// It is not a stable API, and is free to change. Klamm's Go API for users is
// package server.
//
// It takes no locks and starts no goroutines.
package protocol
