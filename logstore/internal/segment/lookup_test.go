package segment

import (
	"math/rand/v2"
	"sort"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

// The indexes span many pages, end in entries that are still in memory, and are
// too uneven for a first guess to be right.
func TestLookupsInLargeIndexes(t *testing.T) {
	const base, batches = 1000, 4000
	s, err := Create(files.NewCache(memfs.New(), files.DefaultLimit).Dir("/"), base, logfile.Live)
	if err != nil {
		t.Fatal(err)
	}
	boundaries := []Boundary{{Offset: base}}
	for i := range int64(batches) {
		builder := record.NewBuilder(record.BuilderOptions{BaseOffset: base + i*i})
		builder.Add(10*i, nil, nil)
		if err := s.Append(builder.Finish(), &config.Topic{SegmentIndexBytes: 1 << 20}); err != nil {
			t.Fatal(err)
		}
		boundaries = append(boundaries, s.End())
	}

	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		limit := Boundary{Offset: base + 1 + random.Int64N(batches*batches), Position: random.Int64N(2 * s.Size())}
		want := boundaries[sort.Search(len(boundaries), func(i int) bool { return !boundaries[i].within(limit) })-1]
		if got, err := s.Floor(limit); err != nil || got.Position != want.Position || got.Offset < want.Offset {
			t.Fatalf("Floor(%v) = %v, %v; want %v", limit, got, err, want)
		}
		i := random.Int64N(batches)
		if got, _, err := s.FindByTimestamp(10*i-5, 0); err != nil || got.Offset != base+i*i {
			t.Fatalf("FindByTimestamp(%d) = %v, %v; want offset %d", 10*i-5, got, err, base+i*i)
		}
	}
}
