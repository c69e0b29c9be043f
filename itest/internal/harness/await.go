package harness

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Timeout bounds every wait. Only a failing test reaches it, so it is sized for a very
// busy machine.
const Timeout = 90 * time.Second

const pollInterval = 40 * time.Millisecond

// Await polls check until it returns nil, and fails the test with its last
// error if that does not happen.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Timeout, what, err)
		}
	}
}

// Consistently polls check for a while, and fails the test at its first error. Use it to
// show that something does not happen.
func Consistently(t testing.TB, what string, span time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(span); ; time.Sleep(pollInterval) {
		if err := check(); err != nil {
			t.Fatalf("it should hold that %s: %v", what, err)
		}
		if time.Now().After(deadline) {
			return
		}
	}
}

// Same returns an error that shows the difference between got and want, or nil.
func Same[T any](got, want T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got)\n%s", diff)
	}
	return nil
}

// Equal fails the test unless got equals want.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if err := Same(got, want); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
