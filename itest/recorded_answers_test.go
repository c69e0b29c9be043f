package itest

import (
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
	"github.com/klamm-mq/klamm/itest/internal/recorded"
)

func TestEdgeCaseRequestsGetKafkasRecordedAnswers(t *testing.T) {
	t.Parallel()
	recorded.Check(t, harness.Klamm)
}
