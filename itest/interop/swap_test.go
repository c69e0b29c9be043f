//go:build interop

package interop

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// A swap changes the kind of each broker of a cluster, on its own files.
type swap struct {
	*cluster
	clean   bool // or else brokers are killed
	traffic *traffic
	// inherited has the files that each broker had when it became Klamm.
	inherited map[*harness.Broker][]string
	spanning  []string // the committed values of that topic
}

func TestAKafkaClusterBecomesKlammAndThenKafkaAgain(t *testing.T) {
	t.Parallel()
	for name, clean := range map[string]bool{"by clean stops": true, "by kill -9": false} {
		t.Run(name, func(t *testing.T) {
			needJVMs(t, 3)
			c := newCluster(t, []harness.Kind{harness.Kafka, harness.Kafka, harness.Kafka})
			c.Start()
			c.CreateTopic(harness.NewTopic{Name: "spanning", Assignment: "0,1,2"})
			s := &swap{cluster: c, clean: clean, traffic: c.startTraffic(), inherited: map[*harness.Broker][]string{}}
			s.awaitCompaction()
			s.all(harness.Klamm)
			s.all(harness.Kafka)
			s.traffic.verify()
			c.checkLogs()
		})
	}
}

// all swaps the brokers one at a time, while two transactions stay open.
func (s *swap) all(to harness.Kind) {
	s.t.Helper()
	name := string(to)
	committing, aborting := s.begin("kept by "+name, "spanning"), s.begin("dropped by "+name, "spanning")
	for _, b := range s.Brokers {
		s.step("%v becomes %s", b, to)
		if to == harness.Klamm {
			s.toKlamm(b)
		} else {
			s.toKafka(b)
		}
		s.electPreferred(sourceTopic)
		s.electPreferred(relayedTopic)
		s.traffic.awaitProgress()
	}
	aborting.end(kgo.TryAbort, "dropped")
	committing.end(kgo.TryCommit, "kept")
	s.spanning = append(s.spanning, "kept by "+name, "kept")
	s.wantValues("spanning", s.spanning...)
	s.awaitCompaction()
}

func (s *swap) end(b *harness.Broker) {
	s.t.Helper()
	if s.clean {
		s.stop(b)
	} else {
		s.crash(b)
	}
}

func (s *swap) toKlamm(b *harness.Broker) {
	s.t.Helper()
	harness.Output(s.t, "", exec.Command(harness.Binary(s.t), "check", b.File()))
	s.end(b)
	s.inherited[b] = segmentFiles(s.t, b.Dir)
	b.Kind = harness.Klamm
	s.rejoin(b)
}

func (s *swap) toKafka(b *harness.Broker) {
	s.t.Helper()
	s.end(b)
	s.dump(b)
	b.Kind = harness.Kafka
	s.rejoin(b)
	harness.Equal(s.t, "whether Kafka skipped recovery", harness.HasLine(b.Output(), "Skipping recovery of"), s.clean)
}

// awaitCompaction waits until each broker's cleaner has passed the present end of
// the compacted topic, so that the next kind inherits what this kind cleaned.
func (s *swap) awaitCompaction() {
	s.t.Helper()
	end := s.AwaitServing(latestTopic)[0]
	for _, b := range s.Brokers {
		harness.Await(s.t, fmt.Sprintf("%v to compact up to offset %d", b, end), func() error {
			checkpoint, err := os.ReadFile(filepath.Join(b.Dir, "cleaner-offset-checkpoint"))
			_, line, _ := strings.Cut(string(checkpoint), "\n"+latestTopic+" 0 ")
			var cleaned int64
			if _, _ = fmt.Sscan(line, &cleaned); err == nil && cleaned < end {
				return fmt.Errorf("its checkpoint is %q", checkpoint)
			}
			return err
		})
	}
}

// segmentFiles lists the segments, indexes and snapshots below dir.
func segmentFiles(t *testing.T, dir string) []string {
	t.Helper()
	all, err := fs.Glob(os.DirFS(dir), "*-[0-9]/0*")
	harness.Must(t, err)
	kinds := []string{".log", ".index", ".timeindex", ".txnindex", ".snapshot"}
	return slices.DeleteFunc(all, func(name string) bool { return !slices.Contains(kinds, filepath.Ext(name)) })
}

// validDumpLine matches each line that DumpLogSegments prints about a valid file.
var validDumpLine = regexp.MustCompile(`^(\[.*\] INFO |Dumping |Log starting offset: |baseOffset: .* isvalid: true$|\| offset: |` +
	`offset: \d+ position: \d+$|timestamp: \d+ offset: \d+$|version: 0 producerId: |producerId: |.*\.index is empty\.$)`)

// dump has Kafka's DumpLogSegments read the files of a stopped Klamm broker. It
// leaves out indexes that Kafka began, as the tool finds fault with those of
// Kafka's own followers.
func (s *swap) dump(b *harness.Broker) {
	s.t.Helper()
	byDecoder := map[string][]string{}
	indexes := 0
	for _, name := range segmentFiles(s.t, b.Dir) {
		if strings.HasSuffix(name, "index") && filepath.Ext(name) != ".txnindex" {
			if slices.Contains(s.inherited[b], name) {
				continue
			}
			indexes++
		}
		decoder := "--deep-iteration"
		if b.ID == 0 && strings.HasPrefix(name, offsetsTopic) {
			decoder = "--offsets-decoder"
		} else if b.ID == 0 && strings.HasPrefix(name, transactionsTopic) {
			decoder = "--transaction-log-decoder"
		}
		byDecoder[decoder] = append(byDecoder[decoder], name)
	}
	if indexes == 0 {
		s.t.Errorf("%v has made no index as Klamm", b)
	}
	for decoder, names := range byDecoder {
		// Linux allows one argument 128 KiB.
		for batch := range slices.Chunk(names, 2000) {
			cmd := harness.KafkaCommand(s.t, "kafka.tools.DumpLogSegments", decoder, "--files", strings.Join(batch, ","))
			cmd.Dir = b.Dir
			s.checkDump(b, harness.Output(s.t, "", cmd))
		}
	}
}

var offsetGap = regexp.MustCompile(`^(Non-consecutive offsets in .*/(` + latestTopic + `|__\w+)-\d/|  \d+ is followed by \d+$)`)

// Kafka's cleaner, too, indexes a batch that it has emptied by the time in its header.
// The tool looks for that time in the records.
var emptiedBatch = regexp.MustCompile(`^(Found timestamp mismatch in :.*/(` + latestTopic + `|__\w+)-\d/|  Index timestamp: \d+, log timestamp: -1$)`)

func (s *swap) checkDump(b *harness.Broker, dump string) {
	s.t.Helper()
	var file string
	var faults []string
	for line := range strings.Lines(dump) {
		line = strings.TrimSuffix(line, "\n")
		if name, ok := strings.CutPrefix(line, "Dumping "); ok {
			file = name
		}
		if !validDumpLine.MatchString(line) && !offsetGap.MatchString(line) && !emptiedBatch.MatchString(line) {
			faults = append(faults, fmt.Sprintf("after %s: %s", file, line))
		}
	}
	if len(faults) > 0 {
		s.t.Errorf("DumpLogSegments reports problems on %v in %d lines:\n%s", b, len(faults), strings.Join(faults[:min(len(faults), 20)], "\n"))
	}
}
