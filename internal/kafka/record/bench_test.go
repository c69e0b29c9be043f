package record

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
)

// events returns a batch of JSON-like records, and its size uncompressed.
func events(compression Codec, count, size int, headers ...HeaderField) (Batch, int64) {
	random := rand.New(rand.NewPCG(1, 2))
	b, plain := NewBuilder(BuilderOptions{Codec: compression}), NewBuilder(BuilderOptions{})
	for i := range count {
		var value []byte
		for len(value) < size {
			value = fmt.Appendf(value, `{"user":%d,"page":"/items/%x","ok":true}`, random.IntN(1e6), random.Uint32())
		}
		for _, builder := range []*Builder{b, plain} {
			builder.Add(1_700_000_000_000+int64(i/10), fmt.Appendf(nil, "key-%d", i), value[:size], headers...)
		}
	}
	return b.Finish(), int64(plain.Finish().Size())
}

func validateAndAssign(t testing.TB, b Batch, rules Rules) {
	a, err := Validate(b, rules)
	if err != nil {
		t.Fatal(err)
	}
	a.AssignOffsets(0, 1)
	a.Release()
}

func TestTheSteadyStateAllocatesNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops items on purpose")
	}
	for _, compression := range allCodecs {
		b, _ := events(compression, 1000, 100, HeaderField{"trace", []byte("id")})
		recompress := defaultRules()
		recompress.Recompress, recompress.Codec = true, (compression+1)%5
		for name, step := range map[string]func(){
			"Validate":   func() { validateAndAssign(t, b, defaultRules()) },
			"recompress": func() { validateAndAssign(t, b, recompress) },
			"Records": func() {
				for r, err := range b.Records() {
					for key := range r.Headers() {
						if err != nil || string(key) != "trace" {
							t.Fatalf("header %q, %v", key, err)
						}
					}
				}
			},
		} {
			if n := testing.AllocsPerRun(20, step); n > 0 {
				t.Errorf("%s of %s allocates %v times", name, compression, n)
			}
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	for _, compression := range allCodecs {
		for _, shape := range []struct{ count, size int }{{1, 100}, {150, 100}, {1000, 10}, {1000, 900}} {
			b.Run(fmt.Sprintf("%s/%dx%dB", compression, shape.count, shape.size), func(b *testing.B) {
				batch, plainBytes := events(compression, shape.count, shape.size)
				b.SetBytes(plainBytes)
				b.ReportAllocs()
				for b.Loop() {
					validateAndAssign(b, batch, defaultRules())
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*shape.count), "ns/record")
			})
		}
	}
}

func BenchmarkRecompress(b *testing.B) {
	batch, plainBytes := events(None, 150, 100)
	for _, compression := range allCodecs[1:] {
		b.Run(compression.String(), func(b *testing.B) {
			rules := defaultRules()
			rules.Recompress, rules.Codec = true, compression
			b.SetBytes(plainBytes)
			b.ReportAllocs()
			for b.Loop() {
				validateAndAssign(b, batch, rules)
			}
		})
	}
}

func BenchmarkRetain(b *testing.B) {
	batch, plainBytes := events(None, 150, 100)
	b.SetBytes(plainBytes)
	b.ReportAllocs()
	var out []byte
	for b.Loop() {
		var err error
		if out, err = Retain(out[:0], batch, func(r Record) bool { return r.Offset%2 == 0 }, RetainOptions{}); err != nil {
			b.Fatal(err)
		}
	}
}
