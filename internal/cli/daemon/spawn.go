package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	// childVariable marks the process that Spawn started.
	childVariable = "KLAMM_DAEMON_CHILD"
	// readyDescriptor is the first after standard input, output and error.
	readyDescriptor = 3
)

// Spawn runs this program again, detached, with its standard error appended to
// server.log. It waits until the child calls Ready or exits, and copies its log
// so far to errs and its startup banner to out.
func Spawn(commandLine []string, out, errs io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	installation, err := Installation(commandLine[0])
	if err != nil {
		return err
	}
	logPath, err := filepath.Abs(filepath.Join(logDir(installation), "server.log"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(logPath), 0o770); err != nil {
		return err
	}
	log, err := os.OpenFile(logPath, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o660)
	if err != nil {
		return err
	}
	defer log.Close()
	before, err := log.Stat()
	if err != nil {
		return err
	}
	readyOut, readyIn, err := os.Pipe()
	if err != nil {
		return err
	}
	defer readyOut.Close()

	child := &exec.Cmd{
		Path: self, Args: commandLine, Env: append(os.Environ(), childVariable+"=1"),
		Stderr: log, ExtraFiles: []*os.File{readyIn},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := errors.Join(child.Start(), readyIn.Close()); err != nil {
		return err
	}
	const maxShown = 1 << 20
	banner, _ := io.ReadAll(io.LimitReader(readyOut, maxShown))
	if len(banner) == 0 {
		err = fmt.Errorf("the broker did not start (%w); its log is %s", child.Wait(), logPath)
	}
	_, copyErr := io.Copy(errs, io.NewSectionReader(log, before.Size(), maxShown))
	_, bannerErr := out.Write(banner)
	if err = errors.Join(err, copyErr, bannerErr); err == nil {
		fmt.Fprintf(out, "It runs as process %d, and logs to %s. 'klamm server stop' stops it.\n", child.Process.Pid, logPath)
	}
	return err
}

// logDir is the directory for server.log: where Kafka's scripts would log, unless
// Klamm is installed in a system directory.
func logDir(installation string) string {
	if dir := os.Getenv("LOG_DIR"); dir != "" {
		return dir
	}
	if base := filepath.Dir(installation); filepath.Base(installation) == "bin" && !slices.Contains([]string{"/", "/usr", "/usr/local"}, base) {
		return filepath.Join(base, "logs")
	}
	return "logs"
}

// IsChild reports whether Spawn started this process.
func IsChild() bool { return os.Getenv(childVariable) != "" }

// Ready sends the startup banner to the parent process, which lets its Spawn return.
// The banner is plain text, so it stays out of a log that may be JSON.
func Ready(printBanner func(io.Writer)) {
	if IsChild() {
		pipe := os.NewFile(readyDescriptor, "ready")
		printBanner(pipe)
		pipe.Close()
	}
}
