package metadata

import (
	"slices"
	"testing"
)

func TestASharedMapKeepsNothingOfRemovedKeys(t *testing.T) {
	const keys = 1000
	var full sharedMap[int, int]
	filler := mapEditor[int, int]{m: &full}
	for key := range keys {
		filler.shard(key)[key] = key
	}
	emptied := full
	editor := mapEditor[int, int]{m: &emptied}
	for key := range keys {
		editor.remove(key)
	}
	if slices.ContainsFunc(emptied[:], func(shard map[int]int) bool { return shard != nil }) {
		t.Error("an empty shard is kept")
	}
	editor.shard(1)[1] = -1
	if kept := slices.Collect(full.values); len(kept) != keys || slices.Min(kept) != 0 {
		t.Error("the map that it was made from has changed")
	}
}
