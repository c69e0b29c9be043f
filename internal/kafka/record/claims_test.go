package record

import (
	"math"
	"runtime"
	"testing"
)

func TestWhatABatchMerelyClaimsIsNeverAllocated(t *testing.T) {
	for name, batch := range map[string][]byte{
		"a billion headers":   around(None, 1, rawRecord(0, 0, -1, -1, 1e9)),
		"a billion bytes":     around(None, 1, rawRecord(0, 0, -1, 1e9, 0)),
		"two billion records": around(None, math.MaxInt32, rawRecord(0, 0, -1, -1, 0)),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Validate(batch, defaultRules())
		runtime.ReadMemStats(&after)
		const roomForTheError = 64 << 10
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > roomForTheError {
			t.Errorf("%s: got %v after allocating %d bytes", name, err, allocated)
		}
	}
}
