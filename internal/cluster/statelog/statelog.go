// Package statelog is the state-change log: the lines in which the controller
// and the replica manager record their transitions. They are part of the
// broker's log, and can also go, all of them, to a file of their own.
//
// File.mu is a leaf lock.
package statelog

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
)

// maxFileBytes is the size at which the file is rotated.
const maxFileBytes = 64 << 20

func logAttr() slog.Attr { return slog.String("log", "state-change") }

// Of returns the logger for the state changes of whatever logs to log.
func Of(log *slog.Logger) *slog.Logger { return log.With(logAttr()) }

// Tee returns a handler that gives every line to main, and those of the loggers
// made by Of to changes as well.
func Tee(main, changes slog.Handler) slog.Handler { return tee{main, changes} }

type tee struct {
	slog.Handler
	changes slog.Handler
}

func (t tee) WithAttrs(attrs []slog.Attr) slog.Handler {
	main, changes := t.Handler.WithAttrs(attrs), t.changes.WithAttrs(attrs)
	if slices.ContainsFunc(attrs, logAttr().Equal) {
		return slog.NewMultiHandler(main, changes)
	}
	return tee{main, changes}
}

// File is a log file that rotates to one older file, with the suffix .1. A path that
// is not a regular file is never rotated.
type File struct {
	path  string
	limit int64
	log   *slog.Logger

	mu      sync.Mutex
	file    *os.File
	size    int64
	regular bool
	failing bool
}

// Open creates the file if need be. Failures to write it are reported to log.
func Open(path string, log *slog.Logger) (*File, error) {
	f := &File{path: path, limit: maxFileBytes, log: log}
	if err := f.open(); err != nil {
		return nil, fmt.Errorf("klamm.state.change.log: %w", err)
	}
	return f, nil
}

func (f *File) open() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	if f.file != nil {
		f.file.Close()
	}
	f.file, f.size, f.regular = file, 0, false
	if info, err := os.Lstat(f.path); err == nil {
		f.size, f.regular = info.Size(), info.Mode().IsRegular()
	}
	return nil
}

// Write drops a line that it cannot write, and logs only the first of consecutive failures.
func (f *File) Write(line []byte) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.regular && f.size+int64(len(line)) > f.limit {
		err = f.rotate()
	}
	if err == nil {
		n, err = f.file.Write(line)
		f.size += int64(n)
	}
	if err != nil && !f.failing {
		f.log.Error("cannot write the state-change log; its lines are being dropped", "error", err)
	}
	f.failing = err != nil
	return n, err
}

func (f *File) rotate() error {
	// Someone else may have removed it.
	if err := os.Rename(f.path, f.path+".1"); err != nil && !os.IsNotExist(err) {
		return err
	}
	return f.open()
}

// Close must come after the last Write.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Close()
}
