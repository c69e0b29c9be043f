// Package bench measures Klamm beside Apache Kafka and a bare server, with the
// same settings and the same load, in one run. "make bench" runs it, on Linux.
package bench
