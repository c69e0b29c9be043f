package dumplog

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

func TestACutFileIsReadPastItsDamage(t *testing.T) {
	var data []byte
	for i, value := range []string{"first", "second", "third"} {
		b := record.NewBuilder(record.BuilderOptions{})
		b.Add(1, nil, []byte(value))
		batch := b.Finish()
		batch.SetBaseOffset(int64(92 + i))
		data = append(data, batch...)
	}
	for _, name := range []string{"from-92-committed-to-94.log.cut-17", "00000000000000000090.log.cut-17"} {
		dir := t.TempDir()
		path := filepath.Join(dir, name)
		write(t, path, data)
		if got := run("--files", path, "--print-data-log"); got.exit != exitOK || strings.Count(got.stdout, "payload: ") != 3 {
			t.Errorf("%s: got %+v", name, got)
		}
		for position := range record.HeaderSize + 8 {
			damaged := slices.Clone(data)
			damaged[position] ^= 0x40
			write(t, path, damaged)
			got := run("--files", dir, "--print-data-log")
			if got.exit != exitOK || !strings.Contains(got.stdout, "payload: second") || !strings.Contains(got.stdout, "payload: third") {
				t.Errorf("%s, damaged at byte %d: got %+v", name, position, got)
			}
		}
		if got := run("--files", path); got.exit != exitFailure || !strings.Contains(got.stderr, "damaged at byte 0") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
