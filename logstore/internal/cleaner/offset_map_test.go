package cleaner

import (
	"strconv"
	"testing"
)

func TestOffsetMapGrowsToItsLimitAndNoFurther(t *testing.T) {
	const slots = 10_000
	m := newOffsetMap(slots*slotBytes, 0.9)
	if len(m.slots) > initialSlots {
		t.Errorf("an empty map has %d slots", len(m.slots))
	}
	key := func(i int64) []byte { return strconv.AppendInt(nil, i, 10) }
	var keys int64
	for m.put(key(keys), keys) {
		keys++
	}
	if keys != 9000 || len(m.slots) != slots {
		t.Fatalf("it took %d keys into %d slots", keys, len(m.slots))
	}
	for i := range keys {
		if got := m.get(key(i)); got != i {
			t.Fatalf("key %d has offset %d", i, got)
		}
	}
	if !m.put(key(0), keys) || m.get(key(0)) != keys || m.get(key(keys)) != -1 {
		t.Error("a full map must still update the keys that it has, and know no others")
	}
}
