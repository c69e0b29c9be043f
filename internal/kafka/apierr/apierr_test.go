package apierr

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestTheOutermostCodeIsSent(t *testing.T) {
	inner := New(kerr.KafkaStorageError, "reading: %w", io.EOF)
	outer := fmt.Errorf("orders-0: %w", New(kerr.NotCoordinator, "loading: %w", inner))
	if got := Code(outer); got != kerr.NotCoordinator.Code {
		t.Errorf("code = %d, want NOT_COORDINATOR", got)
	}
	if !errors.Is(outer, io.EOF) {
		t.Error("the cause is lost")
	}
	if got, want := *Message(outer), "orders-0: loading: reading: EOF"; got != want {
		t.Errorf("message = %q, want %q", got, want)
	}
	if Code(nil) != 0 || Message(nil) != nil || Code(io.EOF) != -1 {
		t.Error("nil must be code 0 with no message, and a plain error code -1")
	}
}

func TestMessageFitsOnTheWire(t *testing.T) {
	if got := len(*Message(errors.New(strings.Repeat("𝄞", 40000)))); got > math.MaxInt16 {
		t.Errorf("the message has %d bytes", got)
	}
}
