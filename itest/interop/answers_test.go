//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
	"github.com/klamm-mq/klamm/itest/internal/recorded"
)

// The ordinary tests run the same scripts against Klamm.
func TestKafkaGivesTheRecordedAnswers(t *testing.T) {
	needJVMs(t, 1)
	if os.Getenv("KLAMM_TEST_RECORD") != "1" {
		recorded.Check(t, harness.Kafka)
		return
	}
	for name, text := range recorded.Record(t) {
		harness.Must(t, os.WriteFile(filepath.Join("..", "internal", "recorded", name), []byte(text), 0o644))
	}
}
