// Package acceptance tests the client commands as a user runs them, through
// cli.Main, against brokers in the same process. It has no code of its own.
package acceptance
