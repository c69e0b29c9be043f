package status

import (
	"slices"
	"testing"
	"time"
)

func TestSetAsideRecordsAreReportedWithTheCommandThatReadsThem(t *testing.T) {
	facts := cluster()
	facts.applyDetails(facts.broker(2), BrokerDetails{CutFiles: []CutFile{
		{Topic: "hidden", Path: "/data/hidden"},
		{Topic: "orders", FirstOffset: 40, LastOffset: 59, Path: "/data/a", Expires: now.Add(time.Hour)},
		{Topic: "orders", FirstOffset: 60, LastOffset: 99, Path: "/data/b", Expires: now},
	}})
	findings := Diagnose(facts).Findings
	wantFindings(t, findings, "warning|set-aside|1 partition is missing committed records that broker 2 has set aside")
	want := []string{"orders-0, offsets 40 to 99, kept until 2026-01-02T03:04:05Z: klamm dump-log --print-data-log --files /data/a,/data/b"}
	if got := findings[0].Examples; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
