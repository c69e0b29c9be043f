package harness

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCheckNextDetectsLossDuplicationAndReordering(t *testing.T) {
	type placed struct{ n, offset int64 }
	for name, c := range map[string]struct {
		log   []placed
		valid bool
	}{
		"in order":          {[]placed{{0, 0}, {1, 1}, {2, 2}}, true},
		"lost":              {[]placed{{0, 0}, {2, 1}}, false},
		"lost with its gap": {[]placed{{0, 0}, {2, 2}}, false},
		"duplicated":        {[]placed{{0, 0}, {0, 1}, {1, 2}}, false},
		"reordered":         {[]placed{{1, 0}, {0, 1}}, false},
		"moved":             {[]placed{{0, 0}, {1, 2}}, false},
	} {
		counts, valid := make([]int64, 1), true
		for _, p := range c.log {
			record := &kgo.Record{Offset: p.offset, Value: []byte(loadValue(0, p.n))}
			valid = checkNext(counts, record) == nil && valid
		}
		Equal(t, name, valid, c.valid)
	}
}

func TestCompareBatchesDetectsAnyDifference(t *testing.T) {
	a, b := batchOf([]string{"a"}), batchOf([]string{"b"})
	Must(t, compareBatches([][]byte{a, b}, [][]byte{a, b}))
	for name, other := range map[string][][]byte{"changed": {a, a}, "shorter": {a}, "longer": {a, b, b}} {
		if compareBatches([][]byte{a, b}, other) == nil {
			t.Errorf("a %s replica passed", name)
		}
	}
}

func TestCrashReportMatchesRacesAndPanics(t *testing.T) {
	for output, want := range map[string]bool{
		"==================\nWARNING: DATA RACE\nWrite at":  true,
		"started\npanic: runtime error: index out of range": true,
		"fatal error: concurrent map writes":                true,
		`level=INFO msg="created" topic="panic: at noon"`:   false,
	} {
		Equal(t, output, crashReport.MatchString(output), want)
	}
}
