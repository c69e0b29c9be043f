package segment

import (
	"errors"
	"io"
	"sort"
	"sync"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

const pageSize = 8 << 10

var pages = sync.Pool{New: func() any { return new([pageSize]byte) }}

// indexFile is an index of fixed-width entries, whose newest entries wait in
// memory so that an append costs no second write.
type indexFile struct {
	file      files.Handle
	kind      logfile.Kind
	entrySize int

	mu           sync.Mutex
	stored       int    // entries in the file
	buffer       []byte // the entries after those
	missing      bool   // the file must be created even if it stays empty
	mustTruncate bool   // a truncation has yet to reach the file
	unsynced     bool
}

func (x *indexFile) len() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.stored + len(x.buffer)/x.entrySize
}

func (x *indexFile) add(entry []byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.buffer = append(x.buffer, entry...)
}

// shouldWrite reports whether the buffer should be written now. The first entries are
// written at once, so that dump-log shows an index even for a small log.
func (x *indexFile) shouldWrite() bool {
	const eagerEntries, bufferBytes = 16, 4 << 10
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.buffer) >= bufferBytes || len(x.buffer) > 0 && x.stored < eagerEntries
}

// writeBuffer writes the buffer to the file. If it fails, the entries stay in memory.
func (x *indexFile) writeBuffer(keepBuffer bool) error {
	// Only the writer changes these fields, and it is the caller.
	if len(x.buffer) == 0 && !x.missing {
		return nil
	}
	if err := x.file.Append(x.buffer, int64(x.stored*x.entrySize)); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stored += len(x.buffer) / x.entrySize
	x.buffer = x.buffer[:0]
	if !keepBuffer {
		x.buffer = nil
	}
	x.missing, x.unsynced = false, true
	return nil
}

// sync makes the written entries durable. It may run beside the writer.
func (x *indexFile) sync() error {
	x.mu.Lock()
	unsynced := x.unsynced
	x.unsynced = false
	x.mu.Unlock()
	if !unsynced {
		return nil
	}
	err := x.file.Sync()
	if err != nil {
		x.mu.Lock()
		x.unsynced = true
		x.mu.Unlock()
	}
	return err
}

// read fills dst with the entries from first on.
func (x *indexFile) read(dst []byte, first int) error {
	x.mu.Lock()
	fromFile := min(max(x.stored-first, 0)*x.entrySize, len(dst))
	skip := min(max(first-x.stored, 0)*x.entrySize, len(x.buffer))
	copied := copy(dst[fromFile:], x.buffer[skip:])
	x.mu.Unlock()

	var err error
	if fromFile+copied < len(dst) {
		err = io.EOF
	} else if fromFile > 0 {
		err = x.file.ReadAt(dst[:fromFile], int64(first*x.entrySize))
	}
	if errors.Is(err, io.EOF) {
		return &Damage{File: x.file.Name(), Position: int64(first * x.entrySize), Cause: "the index has lost entries"}
	}
	return err
}

// last reads the last entry into dst, if there is one.
func (x *indexFile) last(dst []byte) (bool, error) {
	n := x.len()
	if n == 0 {
		return false, nil
	}
	return true, x.read(dst, n-1)
}

// search counts the leading entries that satisfy within, and copies the last
// of them to dst. With a good guess of their share, it reads one page.
func (x *indexFile) search(guess float64, dst []byte, within func(entry []byte) bool) (int, error) {
	low, high := 0, x.len()
	if high == 0 {
		return 0, nil
	}
	page := pages.Get().(*[pageSize]byte)
	defer pages.Put(page)
	for probe := int(min(max(guess, 0), 1) * float64(high)); low < high; probe = (low + high) / 2 {
		n := min(high-low, pageSize/2/x.entrySize)
		first := min(max(probe-n/2, low), high-n)
		if err := x.read(page[:n*x.entrySize], first); err != nil {
			return 0, err
		}
		k := sort.Search(n, func(i int) bool { return !within(page[i*x.entrySize : (i+1)*x.entrySize]) })
		if k > 0 {
			copy(dst, page[(k-1)*x.entrySize:k*x.entrySize])
			low = first + k
		}
		if k < n {
			high = first + k
		}
	}
	return low, nil
}

// walk visits entries from first on until visit returns false, and returns the
// index at which it stopped.
func (x *indexFile) walk(first int, visit func(entry []byte) bool) (int, error) {
	end := x.len()
	if first >= end {
		return first, nil
	}
	page := pages.Get().(*[pageSize]byte)
	defer pages.Put(page)
	for first < end {
		chunk := page[:min(end-first, pageSize/x.entrySize)*x.entrySize]
		if err := x.read(chunk, first); err != nil {
			return first, err
		}
		for ; len(chunk) > 0; chunk, first = chunk[x.entrySize:], first+1 {
			if !visit(chunk[:x.entrySize]) {
				return first, nil
			}
		}
	}
	return first, nil
}

// keepWhile truncates the index at the first entry that fails the test.
func (x *indexFile) keepWhile(test func(entry []byte) bool) error {
	n, err := x.walk(0, test)
	if err != nil {
		return err
	}
	return x.truncate(n)
}

func (x *indexFile) truncate(n int) error {
	x.mu.Lock()
	if n >= x.stored {
		x.buffer = x.buffer[:(n-x.stored)*x.entrySize]
	} else {
		x.stored, x.buffer, x.unsynced, x.mustTruncate = n, nil, true, true
	}
	x.mu.Unlock()
	if !x.mustTruncate {
		return nil
	}
	err := x.file.Truncate(int64(x.stored * x.entrySize))
	x.mustTruncate = err != nil
	return err
}

// overwrite replaces all entries in place.
func (x *indexFile) overwrite(entries []byte) error {
	file, err := x.file.Pin()
	if err != nil {
		return err
	}
	defer x.file.Unpin()
	if _, err := file.WriteAt(entries, 0); err != nil {
		return err
	}
	x.mu.Lock()
	x.stored, x.buffer, x.unsynced = len(entries)/x.entrySize, nil, true
	x.mu.Unlock()
	return file.Truncate(int64(len(entries)))
}
