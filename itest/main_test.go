package itest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// observationTime is how long a test watches for something that must not happen.
const observationTime = 1500 * time.Millisecond

// wantError fails the test unless err is the wanted error code.
func wantError(t *testing.T, what string, err error, want *kerr.Error) {
	t.Helper()
	if err := harness.Is(err, want); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// numbered returns count distinct values of at least size bytes each.
func numbered(count, size int) []string {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprintf("%0*d", size, i)
	}
	return values
}

func lines(values []string) string { return strings.Join(values, "\n") + "\n" }

// produceErr is Produce for callers that need no offset.
func produceErr(b *harness.Broker, topic string, partition int32, acks harness.Acks, values ...string) error {
	_, err := b.Produce(topic, partition, acks, values...)
	return err
}

// fetchErr is Fetch for callers that need no records.
func fetchErr(b *harness.Broker, fetch harness.Fetch) error {
	_, err := b.Fetch(fetch)
	return err
}
