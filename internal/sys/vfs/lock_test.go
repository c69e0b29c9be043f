package vfs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const lockFileVariable = "VFS_TEST_LOCK_FILE"

// tryLocks reports whether our lock, and then Java's kind, can be had.
func tryLocks(path string) string {
	lock, ourErr := OS{}.Lock(path)
	if ourErr == nil {
		lock.Close()
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	javaErr := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	return fmt.Sprintf("ours refused: %t, Java's refused: %t", errors.Is(ourErr, ErrLocked), javaErr != nil)
}

func TestLockExcludesAnotherProcess(t *testing.T) {
	if path := os.Getenv(lockFileVariable); path != "" {
		fmt.Println(tryLocks(path))
		return
	}
	path := filepath.Join(t.TempDir(), ".lock")
	wantRefused := func(refused bool) {
		t.Helper()
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), lockFileVariable+"="+path)
		want := fmt.Sprintf("ours refused: %t, Java's refused: %t", refused, refused)
		if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
			t.Errorf("the other process said %q, %v; want %q", output, err, want)
		}
	}
	lock, err := OS{}.Lock(path)
	if err != nil {
		t.Fatal(err)
	}
	// A refused second broker in this process must not release the first one's lock.
	if runtime.GOOS == "linux" {
		if _, err := (OS{}).Lock(path); !errors.Is(err, ErrLocked) {
			t.Errorf("a second lock in this process: %v", err)
		}
	}
	wantRefused(true)
	if err := lock.Close(); err != nil {
		t.Fatal(err)
	}
	wantRefused(false)
}
