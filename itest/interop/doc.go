// Package interop tests Klamm beside the Apache Kafka 3.9 in KAFKA_HOME: in one
// cluster, on one data directory, and under Kafka's own tools. Its tests have
// the build tag "interop", and "make interop" runs them.
package interop
