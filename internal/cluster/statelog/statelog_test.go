package statelog

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func openSmall(t *testing.T, path string, errorLog *bytes.Buffer) *File {
	t.Helper()
	f, err := Open(path, slog.New(slog.NewTextHandler(errorLog, nil)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	f.limit = 4
	return f
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s = %q, %v; want %q", path, got, err, want)
	}
}

func TestRotationKeepsOneOldFileAcrossRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state-change.log")
	for line := range 5 {
		fmt.Fprintln(openSmall(t, path, new(bytes.Buffer)), line)
	}
	wantFile(t, path+".1", "2\n3\n")
	wantFile(t, path, "4\n")
}

func TestAFailureIsReportedOnceAndWritingResumes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state-change.log")
	if err := os.Mkdir(path+".1", 0o755); err != nil {
		t.Fatal(err)
	}
	var errorLog bytes.Buffer
	f := openSmall(t, path, &errorLog)
	for line := range 5 {
		fmt.Fprintln(f, line)
	}
	if n := strings.Count(errorLog.String(), "\n"); n != 1 {
		t.Errorf("%d errors logged, want 1:\n%s", n, &errorLog)
	}
	if err := os.Remove(path + ".1"); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(f, "on")
	wantFile(t, path+".1", "0\n1\n")
	wantFile(t, path, "on\n")
}

func TestALinkIsNeverRenamed(t *testing.T) {
	dir := t.TempDir()
	link, target := filepath.Join(dir, "link"), filepath.Join(dir, "target")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	f := openSmall(t, link, new(bytes.Buffer))
	for line := range 3 {
		fmt.Fprintln(f, line)
	}
	wantFile(t, target, "0\n1\n2\n")
}
