package logstore

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestASecondProducerWithTheSameIDIsNotTakenForARetry(t *testing.T) {
	simulate(t, compacted, func(fx *fixture, l *Log) {
		fx.commit(l, idempotent(7, 0, 0, "a=1", "b=1"), plain("a=2"), plain("c=1"))
		advance(cleanerBackoff + time.Second)
		fx.restart()
		l = fx.log(orders)
		fx.commit(l, idempotent(7, 0, 0, "a=1", "b=1"))
		fx.wantRejected(l, idempotent(7, 0, 0, "a=1", "b=other"), kerr.OutOfOrderSequenceNumber)
		fx.commit(l, idempotent(7, 1, 0, "a=1", "b=other"))
		fx.equal("records", fx.records(l, ToAckable), []string{"1:b=1", "2:a=2", "3:c=1", "4:a=1", "5:b=other"})
	})
}
