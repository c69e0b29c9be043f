package status

import "testing"

func TestUnknownLogsAreFindings(t *testing.T) {
	facts := cluster(func(f *Facts) {
		f.applyDetails(&f.Brokers[1], BrokerDetails{UnknownLogs: []ReplicaError{{"lost", 1, "no replica"}, {"orders", 0, "no settings"}, {"lost", 0, "no replica"}}})
	})
	wantFindings(t, Diagnose(facts).Findings,
		"warning unknown-log|2 partitions are on the disk of broker 1|no replica|to be restored|[lost-0 lost-1]",
		"warning unknown-log|no settings|klamm configs --alter|[orders-0]")
}
