package testenv

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// userOutput names the standard error of the go command that runs this test, or
// else the terminal. A regular file will not do: go would write over the line.
func userOutput() string {
	parent := fmt.Sprint("/proc/", os.Getppid())
	name, _ := os.ReadFile(parent + "/comm") // unreadable counts as another program
	if info, err := os.Stat(parent + "/fd/2"); err == nil && !info.Mode().IsRegular() && string(name) == "go\n" {
		return parent + "/fd/2"
	}
	return "/dev/tty"
}

// stopped reports whether every thread has stopped. On a busy machine that happens some
// time after SIGSTOP was sent.
func stopped(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid)) // the pattern is valid
	for _, path := range threads {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue // the thread has ended
		}
		// The state follows the program's name, which is in parentheses.
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		if !bytes.HasPrefix(bytes.ToUpper(state), []byte(" T")) {
			return false
		}
	}
	return true
}
