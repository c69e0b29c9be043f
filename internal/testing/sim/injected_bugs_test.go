package sim

import (
	"bytes"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

var bugSeeds = flag.Uint64("bug-seeds", 0, "plant each fault in turn, and allow the checker so many seeds to catch it")

// injectedBug is a fault that the checker must catch. It exists only in a test binary of its own.
type injectedBug struct {
	name  string
	edits []edit
}

func injectedBugs() []injectedBug {
	const fence = "znode.Check(znode.ControllerEpochPath, t.seat.fence)"
	skipDuplicates := edit{"logstore/append.go", "if repeated {", "if repeated && false {"}
	return []injectedBug{
		{"truncating to the high watermark", []edit{{
			"replica/follow.go", "hasEpochs || offsets.HighWatermark == offsets.End", "hasEpochs && false || offsets.HighWatermark == offsets.End",
		}}},
		{"acknowledging before the ISR has the record", []edit{{
			"replica/append.go", "return offsets.HighWatermark > w.LastOffset", "return offsets.Settled > w.LastOffset",
		}}},
		{"ignoring a pending ISR expansion", []edit{{
			"replica/internal/isr/isr.go", "t.proposal != nil && t.proposal.Joiner == f.ID ||", "",
		}}},
		{"an unfenced controller write", []edit{{
			"internal/cluster/controller/persist.go", fence, "znode.Check(znode.ControllerEpochPath, znode.AnyVersion)",
		}}},
		// This one has the form of a fenced write, so only a deposed controller shows it up.
		{"a controller write fenced by the latest epoch", []edit{
			{"internal/cluster/controller/persist.go", fence, "znode.Check(znode.ControllerEpochPath, 0)"},
			{
				"internal/cluster/controller/persist.go", "_, err := t.session.Multi(ctx, ops...)",
				"epoch, _ := znode.Lookup(ctx, t.session, znode.ControllerEpochPath)\nops[0].Version = epoch.Stat.Version\n_, err := t.session.Multi(ctx, ops...)",
			},
		}},
		{"a skipped duplicate check", []edit{skipDuplicates}},
		// Without the check of sequences too, the repeat is appended rather than refused.
		{"skipped duplicate and sequence checks", []edit{
			skipDuplicates, {"logstore/producers.go", "l.producers.Check(event, options.Origin == FromClient)", "l.producers.Check(event, false)"},
		}},
	}
}

func TestInjectedBugsApplyToSource(t *testing.T) {
	for _, p := range injectedBugs() {
		if _, err := applyEdits(p.edits); err != nil {
			t.Errorf("%s: %v", p.name, err)
		}
	}
}

func TestCheckerCatchesInjectedBugs(t *testing.T) {
	if *bugSeeds == 0 {
		t.Skip("needs -plants")
	}
	failure := regexp.MustCompile(`(?s)--- FAIL: \S+/seed=(\d+).*?VIOLATION: ([^\n]*)`)
	for _, p := range injectedBugs() {
		t.Run(p.name, func(t *testing.T) {
			binary := filepath.Join(t.TempDir(), "planted.test")
			if err := buildEdited(binary, slices.Concat(p.edits, exactEdits())); err != nil {
				t.Fatal(err)
			}
			// What a broker says of itself does not count.
			run := func(seed string, count uint64) ([]byte, error) {
				return exec.Command(binary, "-test.run=TestNothingIsLost", "-test.failfast", "-check-broker-logs=false", "-history=false",
					"-seed="+seed, fmt.Sprint("-seeds=", count)).CombinedOutput()
			}
			out, err := run(fmt.Sprint(*firstSeed), *bugSeeds)
			hit := failure.FindSubmatch(out)
			if hit == nil {
				t.Fatalf("%d seeds did not catch it (%v):\n%s", *bugSeeds, err, out)
			}
			const replays = 3
			again := 0
			for range replays {
				if out, _ := run(string(hit[1]), 1); bytes.Contains(out, hit[2]) {
					again++
				}
			}
			fmt.Printf("%s: caught by seed %s, and alike in %d of %d replays: %s\n", p.name, hit[1], again, replays, hit[2])
		})
	}
}
