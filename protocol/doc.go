// Package protocol puts Kafka's messages on the wire and takes them off it.
// The messages themselves are those of [kmsg]. This package owns what kmsg
// leaves out or gets wrong: frames and headers, the table of API versions,
// bounds on what a request may allocate, a Fetch encoder that leaves records
// where they are, and the connection that one broker opens to another.
//
// It takes no locks and starts no goroutines.
package protocol
