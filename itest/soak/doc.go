// Package soak holds the tests of real processes that can run for a long time:
// storms of faults under the simulation's checker, and churn that must leave
// nothing behind. By default each runs once, briefly.
package soak
