//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestMain(m *testing.M) {
	home := os.Getenv("KAFKA_HOME")
	jars, _ := filepath.Glob(filepath.Join(home, "libs", "kafka_2.1?-3.9.*.jar"))
	if home == "" || len(jars) == 0 {
		fmt.Fprintf(os.Stderr, "KAFKA_HOME is %q, which is not an Apache Kafka 3.9 distribution.\n", home)
		os.Exit(1)
	}
	harness.Main(m)
}

// jvms bounds the Kafka brokers and tools that run at once.
var jvms = semaphore.NewWeighted(3)

// needJVMs makes a test parallel, and waits until it may run that many JVMs.
func needJVMs(t *testing.T, count int64) {
	t.Helper()
	t.Parallel()
	harness.Must(t, jvms.Acquire(t.Context(), count))
	t.Cleanup(func() { jvms.Release(count) })
}
