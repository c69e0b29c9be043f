package dumplog

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type result struct {
	stdout, stderr string
	exit           int
}

func run(args ...string) result {
	var stdout, stderr bytes.Buffer
	exit := Main(args, &stdout, &stderr)
	return result{stdout.String(), stderr.String(), exit}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// enterFixtures changes to a directory like the one that Kafka's tool ran in.
func enterFixtures(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	for _, source := range []string{"testdata/dump", "../../../logstore/testdata/cluster"} {
		if err := os.Symlink(must(filepath.Abs(source)), filepath.Join(dir, filepath.Base(source))); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(dir)
}

func TestTheDefaultLayoutPrintsTheDocumentedDump(t *testing.T) {
	t.Chdir("testdata/documented-segment")
	want := result{stdout: string(must(os.ReadFile("expected.txt")))}
	if got := run("--files", "00000000000000000000.log"); got != want {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestLayout39PrintsWhatKafkaPrints(t *testing.T) {
	enterFixtures(t)
	var commands []struct {
		Command    string
		StdoutFile string `json:"stdout_file"`
	}
	if err := json.Unmarshal(must(os.ReadFile("dump/commands.json")), &commands); err != nil {
		t.Fatal(err)
	}
	wantStderr := map[string]string{
		"damaged-truncated.txt":                "damaged at byte 330: the file ends 30 bytes into",
		"damaged-flipped-value.txt":            "damaged at byte 85: the batch stores CRC 2063706129",
		"damaged-flipped-value-print-data.txt": "damaged at byte 85: the batch stores CRC 2063706129",
		"damaged-flipped-magic.txt":            "damaged at byte 85: the batch has magic 6",
		"damaged-flipped-gzip.txt":             "damaged at byte 0: the batch cannot be decompressed as gzip",
		"damaged-short-index.txt":              "damaged at byte 32: the index has 37 bytes",
		"damaged-wrong-index.txt":              "damaged at byte 8: the index has offset 13 at position 665, but the batch there ends at offset 12",
		"missing-file.txt":                     "00000000000000000001.log: no such file",
	}
	// Kafka's tool crashes on these, and ours goes on.
	goesFurther := map[string]bool{"damaged-flipped-gzip.txt": true, "unknown-suffix.txt": true}

	for _, c := range commands {
		t.Run(c.StdoutFile, func(t *testing.T) {
			got := run(append(strings.Fields(c.Command)[1:], "--layout", "3.9")...)
			want := string(must(os.ReadFile(filepath.Join("dump", c.StdoutFile))))
			if goesFurther[c.StdoutFile] && len(got.stdout) > len(want) {
				got.stdout = got.stdout[:len(want)]
			}
			if diff := cmp.Diff(want, got.stdout); diff != "" {
				t.Errorf("standard output (-Kafka +ours):\n%s", diff)
			}

			message, damaged := wantStderr[c.StdoutFile]
			if c.StdoutFile == "compacted.txt" {
				message = "00000000000000000096.log\n  102 is followed by 109\n  112 is followed by 115\n"
			}
			if !strings.Contains(got.stderr, message) || message == "" && got.stderr != "" {
				t.Errorf("standard error is %q, want %q in it", got.stderr, message)
			}
			if (got.exit == exitFailure) != damaged {
				t.Errorf("exit code %d", got.exit)
			}
		})
	}
}

func TestEveryFileThatKafkaWroteIsValidAndIsNotModified(t *testing.T) {
	enterFixtures(t)
	before := must(os.Stat("cluster/data/first-0/00000000000000000105.index"))
	got := run("--json", "--print-data-log", "cluster/data", "dump/legacy")
	if got.exit != exitOK || got.stderr != "" {
		t.Fatalf("exit code %d: %s", got.exit, got.stderr)
	}
	types := map[string]int{}
	for line := range strings.Lines(got.stdout) {
		var o origin
		if err := json.Unmarshal([]byte(line), &o); err != nil || o.File == "" {
			t.Fatalf("line %q: %v", line, err)
		}
		types[o.Type]++
	}
	for _, want := range []string{"batch", "record", "index", "timeindex", "aborted", "producer", "epoch", "checkpoint", "property"} {
		if types[want] == 0 {
			t.Errorf("no line has type %s: %v", want, types)
		}
	}
	if after := must(os.Stat("cluster/data/first-0/00000000000000000105.index")); after.ModTime() != before.ModTime() {
		t.Error("an index was written to")
	}
}

func TestOutputThatKafkasToolLacks(t *testing.T) {
	enterFixtures(t)
	const log = "/00000000000000000000.log"
	for args, want := range map[string]string{
		"cluster/data/first-0/leader-epoch-checkpoint": "epoch: 2 startOffset: 39\n",
		"cluster/data/first-0/partition.metadata":      "topic_id: UFdzTbD_R6C3F4HbaxEt7A\n",
		"cluster/data/meta.properties":                 "broker.id: 0\ncluster.id: r_t-L4dvTQqQ55qVTghKyw\nversion: 0\n",
		"cluster/data/cleaner-offset-checkpoint":       "topic: compacted partition: 0 offset: 123\n",

		"--json --print-data-log cluster/data/shapes-0":                            `"key":"binary","value":{"base64":"AAECAwQF`,
		"--json --print-data-log --skip-record-metadata cluster/data/shapes-0":     `"offset":2,"key":null,"value":null}`,
		"--json --print-data-log cluster/data/shapes-0" + log:                      `{"key":"null","value":null},{"key":"empty","value":""}`,
		"--json --offsets-decoder cluster/data/__consumer_offsets-0":               `"key":{"type":"1","data":{"group":"old-client-group"`,
		"--json --transaction-log-decoder cluster/data/__transaction_state-1":      `"state":"Ongoing","partitions":["txn-0","txn-1"]`,
		"--json dump/damaged/truncated":                                            `{"type":"damage","file":"dump/damaged/truncated` + log + `","position":330,`,
		"--key-decoder-class DefaultDecoder cluster/data/shapes-0":                 "key: 62696e617279 payload:",
		"--value-decoder-class kafka.serializer.LongDecoder cluster/data/first-0":  "payload: 7522537965568948079\n",
		"--value-decoder-class kafka.serializer.IntegerDecoder cluster/data/txn-0": "payload: ",
	} {
		if got := run(strings.Fields(args)...); !strings.Contains(got.stdout, want) {
			t.Errorf("%s: want %q in\n%.2000s%s", args, want, got.stdout, got.stderr)
		}
	}
}
