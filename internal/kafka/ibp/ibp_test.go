package ibp

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestParseAcceptsKafkasSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"3.9": "3.9-IV0", "3.9.0": "3.9-IV0", "3.9-IV0": "3.9-IV0", "3.9.1-SNAPSHOT": "3.9-IV0",
		"2.8": "2.8-IV1", "2.8-IV0": "2.8-IV0", "3.7": "3.7-IV4", "3.5-IV1": "3.5-IV1", "3.3.2": "3.3-IV3",
	} {
		if v, err := Parse(text); err != nil || v.String() != want {
			t.Errorf("Parse(%q) = %v, %v; want %s", text, v, err, want)
		}
	}
}

func TestParseTellsOldVersionsFromInvalidOnes(t *testing.T) {
	for text, old := range map[string]bool{
		"2.7": true, "2.6-IV0": true, "0.10.2.1": true, "0.9.0": true, "1.1.1": true,
		"": false, "3": false, "3.10": false, "4.0": false, "3.9-IV1": false, "2.9": false, "latest": false,
	} {
		if _, err := Parse(text); err == nil || errors.Is(err, ErrTooOld) != old {
			t.Errorf("Parse(%q) failed with %v; want an error, too old: %t", text, err, old)
		}
	}
}

func TestAtLeastComparesReleases(t *testing.T) {
	if v := Version(0x300); !v.AtLeast(2, 8) || !v.AtLeast(3, 0) || v.AtLeast(3, 1) || Oldest.AtLeast(3, 0) {
		t.Errorf("%v or %v is misplaced among the releases", v, Oldest)
	}
}

func TestRequestVersionsFollowKafka(t *testing.T) {
	keys := [...]kmsg.Key{kmsg.Fetch, kmsg.ListOffsets, kmsg.LeaderAndISR, kmsg.StopReplica, kmsg.UpdateMetadata, kmsg.AlterPartition}
	for text, want := range map[string][len(keys)]int16{
		"2.8-IV0": {12, 6, 4, 3, 6, 0},
		"2.8":     {12, 6, 5, 3, 7, 0},
		"3.0":     {12, 7, 5, 3, 7, 0},
		"3.2":     {13, 7, 6, 3, 7, 1},
		"3.4":     {13, 7, 7, 4, 8, 2},
		"3.5-IV0": {14, 8, 7, 4, 8, 3},
		"3.6":     {15, 8, 7, 4, 8, 3},
		"3.7":     {16, 8, 7, 4, 8, 3},
		"3.9":     {17, 9, 7, 4, 8, 3},
	} {
		v, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		for i, key := range keys {
			if got := v.RequestVersion(key); got != want[i] {
				t.Errorf("under %s, %s is sent at v%d; want v%d", text, key.Name(), got, want[i])
			}
		}
	}
}
