package group

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
)

func BenchmarkHeartbeat(b *testing.B) {
	f := newFixture(b, testSettings(b), &memlog.Log{})
	defer f.Close()
	c := f.static("a")
	joined := c.send(c.joinRequest())
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.MemberID, req.Generation = "g", joined.MemberID, joined.Generation
	b.ReportAllocs()
	for b.Loop() {
		f.expect(f.Heartbeat(context.Background(), req).ErrorCode, "ok")
	}
}

func BenchmarkOffsetCommit(b *testing.B) {
	f := newFixture(b, testSettings(b), &memlog.Log{})
	defer f.Close()
	req := f.tool().commitRequest("orders-0=1", "orders-1=1", "orders-2=1")
	req.Version = 9
	b.ReportAllocs()
	for b.Loop() {
		f.expect(f.OffsetCommit(context.Background(), req).Topics[0].Partitions[0].ErrorCode, "ok")
	}
}
