package itest

import (
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/dialogue"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestOddRequestsGetTheAnswersThatKafkaGives(t *testing.T) {
	t.Parallel()
	dialogue.Play(t, harness.Klamm)
}
