package logfile

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// kafkaData is a log directory that Apache Kafka 3.9 wrote.
const kafkaData = "../../../logstore/testdata/cluster/data"

// format parses a file and encodes it again.
type format struct {
	pattern  string
	recode   func([]byte) ([]byte, error)
	anyOrder bool // of its lines
}

func recoder[T any](parse func([]byte) (T, error), encode func([]byte, T) []byte) func([]byte) ([]byte, error) {
	return func(data []byte) ([]byte, error) {
		value, err := parse(data)
		if err != nil {
			return nil, err
		}
		return encode(nil, value), nil
	}
}

func entryRecoder[T interface{ Append([]byte, int64) []byte }](size int, parse func([]byte, int64) T) func([]byte) ([]byte, error) {
	return func(data []byte) (out []byte, _ error) {
		for ; len(data) >= size; data = data[size:] {
			out = parse(data, 1<<40).Append(out, 1<<40)
		}
		return out, nil
	}
}

var formats = map[string]format{
	"index":     {pattern: "*/*.index", recode: entryRecoder(IndexEntrySize, ParseIndexEntry)},
	"timeindex": {pattern: "*/*.timeindex", recode: entryRecoder(TimeIndexEntrySize, ParseTimeIndexEntry)},
	"snapshot":  {pattern: "*/*.snapshot", recode: recoder(ParseSnapshot, AppendSnapshot)},
	"epochs":    {pattern: "*/" + LeaderEpochCheckpoint, recode: recoder(ParseEpochCheckpoint, AppendEpochCheckpoint)},
	"topic id":  {pattern: "*/" + PartitionMetadataFile, recode: recoder(ParsePartitionMetadata, AppendPartitionMetadata)},
	"offsets":   {pattern: "*-offset-checkpoint", recode: recoder(ParseOffsetCheckpoint, AppendOffsetCheckpoint), anyOrder: true},
	"txnindex": {pattern: "*/*.txnindex", recode: recoder(parseTxnIndex, func(dst []byte, txns []AbortedTxn) []byte {
		for _, t := range txns {
			dst = t.Append(dst)
		}
		return dst
	})},
	"meta": {pattern: MetaPropertiesFile, anyOrder: true, recode: recoder(ParseMetaProperties, func(dst []byte, m MetaProperties) []byte {
		return m.Append(dst)
	})},
	"marker": {pattern: CleanShutdownFile, recode: func(data []byte) ([]byte, error) {
		return AppendCleanShutdown(nil, ParseCleanShutdown(data)), nil
	}},
}

func kafkaFiles(t testing.TB, pattern string) map[string][]byte {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(kafkaData, pattern))
	if len(paths) == 0 {
		t.Fatalf("no file matches %s", pattern)
	}
	files := map[string][]byte{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[path] = data
	}
	return files
}

func sortedLines(data []byte) []byte {
	lines := slices.DeleteFunc(slices.SortedFunc(bytes.Lines(data), bytes.Compare), func(line []byte) bool { return line[0] == '#' })
	return bytes.Join(lines, nil)
}

func TestKafkasFilesAreWrittenBackByteForByte(t *testing.T) {
	for _, f := range formats {
		for path, want := range kafkaFiles(t, f.pattern) {
			got, err := f.recode(want)
			if f.anyOrder {
				got, want = sortedLines(got), sortedLines(want)
			}
			if err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s: got %q, %v, want %q", path, got, err, want)
			}
		}
	}
}

func TestDamageNamesItsCause(t *testing.T) {
	snapshot := string(AppendSnapshot(nil, make([]ProducerEntry, 2)))
	for _, c := range []struct{ format, data, want string }{
		{"snapshot", "", "ends within its header"},
		{"snapshot", snapshot[:60], "at byte 56: the snapshot ends within entry 2 of 2"},
		{"snapshot", snapshot + "x", "stores CRC"},
		{"snapshot", "\x00\x02" + snapshot[2:], "version 2"},
		{"snapshot", snapshot[:6] + "\xff\xff\xff\xff", "entry 1 of 4294967295"},
		{"txnindex", strings.Repeat("\x00", 35), "at byte 34"},
		{"txnindex", strings.Repeat("\x01", 34), "version 257"},
		{"epochs", "1\n0\n", "expected version 0"},
		{"epochs", "0\n2\n0 0\n", "announces 2 entries, but 1 follow"},
		{"epochs", "0\n1\n0 x\n", "at byte 4: line 3"},
		{"offsets", "\x00\x00\x00\x00", "line 1"},
		{"offsets", "0\n1\norders 3\n", "a topic, a partition and an offset"},
		{"topic id", "", "line 1"},
		{"topic id", "version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAA", "all zeros"},
		{"meta", "version=2", "only 0 and 1"},
		{"meta", "broker.id=one", `broker.id is "one"`},
		{"meta", "version=1\nnode.id=3", "needs both"},
	} {
		if _, err := formats[c.format].recode([]byte(c.data)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %q: got %v, want %q", c.format, c.data, err, c.want)
		}
	}
}

func TestEmptyCheckpointsAndMarkersAreValid(t *testing.T) {
	epochs, epochsErr := ParseEpochCheckpoint(nil)
	offsets, offsetsErr := ParseOffsetCheckpoint(nil)
	if len(epochs)+len(offsets) != 0 || epochsErr != nil || offsetsErr != nil || ParseCleanShutdown(nil) != -1 {
		t.Errorf("got %v, %v, %v, %v", epochs, epochsErr, offsets, offsetsErr)
	}
}

func TestMetaPropertiesKeepKeysThatWeDoNotKnow(t *testing.T) {
	want := MetaProperties{Version: 1, ClusterID: "c", BrokerID: 3, Other: map[string]string{"directory.id": "d", "odd key:": " ü😀\n\\"}}
	got, err := ParseMetaProperties(want.Append(nil))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestSegmentFileNames(t *testing.T) {
	for name, want := range map[string]SegmentFile{
		"00000000000000000092.log":              {92, Log, Live},
		"00000000000000000092.timeindex.swap":   {92, TimeIndex, Swap},
		"00000000000000000000.txnindex.cleaned": {0, TxnIndex, Cleaned},
		"09223372036854775807.snapshot.deleted": {1<<63 - 1, Snapshot, Deleted},
	} {
		if got, ok := ParseSegmentFile(name); !ok || got != want || got.String() != name {
			t.Errorf("%s parsed as %+v, %t", name, got, ok)
		}
	}
	for _, name := range []string{".log", "-1.log", "+1.log", "x.index", "1.log.tmp", "1.swap", "09223372036854775808.log", LeaderEpochCheckpoint} {
		if got, ok := ParseSegmentFile(name); ok {
			t.Errorf("%s parsed as %+v", name, got)
		}
	}
}

func TestDirectoryNames(t *testing.T) {
	for _, name := range []string{"orders", "my.dotted-topic-1", "a.b-delete", "-"} {
		for _, state := range []DirState{DirCurrent, DirDelete, DirFuture, DirStray} {
			p := topic.Partition{Topic: name, Index: 12}
			if got, gotState, err := ParseDirName(DirName(p, state)); got != p || gotState != state || err != nil {
				t.Errorf("%s parsed as %v, %q, %v", DirName(p, state), got, gotState, err)
			}
		}
	}
	if name := DirName(topic.Partition{Topic: strings.Repeat("x", 249)}, DirDelete); len(name) != maxFileName {
		t.Errorf("the longest topic's directory has a name of %d bytes", len(name))
	}
	for _, name := range []string{"", "lost+found", "-1", "orders-", "orders-x", "orders-1-delete", "orders-2147483648"} {
		if p, _, err := ParseDirName(name); err == nil {
			t.Errorf("%q parsed as %v", name, p)
		}
	}
}

// FuzzFiles checks that whatever a parser accepts is written in a stable form.
func FuzzFiles(f *testing.F) {
	for _, name := range slices.Sorted(maps.Keys(formats)) {
		for _, data := range kafkaFiles(f, strings.Replace(formats[name].pattern, "*/", "txn-0/", 1)) {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for name, format := range formats {
			once, err := format.recode(data)
			if err != nil {
				continue
			}
			if twice, err := format.recode(once); err != nil || !bytes.Equal(once, twice) {
				t.Errorf("%s: %q became %q, then %q, %v", name, data, once, twice, err)
			}
		}
	})
}

func FuzzNames(f *testing.F) {
	f.Add("00000000000000000092.log.swap")
	f.Add(fmt.Sprintf("orders-3.%032x-future", 1))
	f.Fuzz(func(t *testing.T, name string) {
		if file, ok := ParseSegmentFile(name); ok {
			if again, _ := ParseSegmentFile(file.String()); again != file {
				t.Errorf("%q is %+v, then %+v", name, file, again)
			}
		}
		if p, _, err := ParseDirName(name); err == nil {
			if again, _, _ := ParseDirName(DirName(p, DirFuture)); again != p {
				t.Errorf("%q is %v, then %v", name, p, again)
			}
		}
	})
}

// parseTxnIndex decodes a whole transaction index. With an error it returns
// the entries before the damage.
func parseTxnIndex(data []byte) ([]AbortedTxn, error) {
	txns := make([]AbortedTxn, 0, len(data)/TxnIndexEntrySize)
	for at := 0; at < len(data); at += TxnIndexEntrySize {
		txn, err := ParseAbortedTxn(data[at:])
		if err != nil {
			return txns, damageAt(int64(at), "%v", err)
		}
		txns = append(txns, txn)
	}
	return txns, nil
}
