// Package clients tests Klamm with stock Kafka clients. It is a module of its
// own, so that they stay out of the requirements of programs that embed Klamm.
package clients
