// Package soak holds the tests of real processes that can run for a long time: fault
// injection under the simulation's checker, and churn that must leak nothing. By default
// each runs once, briefly.
package soak
