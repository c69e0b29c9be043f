//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/dialogue"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// The ordinary tests hold Klamm to the same scripts.
func TestKafkaGivesTheRecordedAnswers(t *testing.T) {
	needJVMs(t, 1)
	if os.Getenv("KLAMM_TEST_RECORD") != "1" {
		dialogue.Play(t, harness.Kafka)
		return
	}
	for name, text := range dialogue.Record(t) {
		harness.Must(t, os.WriteFile(filepath.Join("..", "internal", "dialogue", name), []byte(text), 0o644))
	}
}
