package segment

import (
	"errors"
	"io"
	"sort"
	"sync"

	"github.com/klamm-mq/klamm/logstore/internal/files"
)

const pageSize = 8 << 10

var pages = sync.Pool{New: func() any { return new([pageSize]byte) }}

// indexFile is an index file of fixed-width entries, whose newest entries wait in
// memory so that an append costs no second write.
type indexFile struct {
	file      files.Handle
	entrySize int

	mu           sync.Mutex
	stored       int    // entries in the file
	buffer       []byte // the entries after those
	missing      bool   // the file must be created even if it stays empty
	mustTruncate bool   // a cut has yet to reach the file
	unsynced     bool
}

func (t *indexFile) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stored + len(t.buffer)/t.entrySize
}

func (t *indexFile) add(entry []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buffer = append(t.buffer, entry...)
}

// shouldWrite reports whether the buffer should be written now. The first entries are
// written at once, for someone who tries the broker and looks at its files.
func (t *indexFile) shouldWrite() bool {
	const eagerEntries, bufferBytes = 16, 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.buffer) >= bufferBytes || len(t.buffer) > 0 && t.stored < eagerEntries
}

// writeBuffer writes the buffer to the file. If it fails, the entries stay in memory.
func (t *indexFile) writeBuffer(keepBuffer bool) error {
	// Only the writer changes these fields, and it is the caller.
	if len(t.buffer) == 0 && !t.missing {
		return nil
	}
	if err := t.file.Append(t.buffer, int64(t.stored*t.entrySize)); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored += len(t.buffer) / t.entrySize
	t.buffer = t.buffer[:0]
	if !keepBuffer {
		t.buffer = nil
	}
	t.missing, t.unsynced = false, true
	return nil
}

// sync makes the spilled entries durable. It may run beside the writer.
func (t *indexFile) sync() error {
	t.mu.Lock()
	unsynced := t.unsynced
	t.unsynced = false
	t.mu.Unlock()
	if !unsynced {
		return nil
	}
	err := t.file.Sync()
	if err != nil {
		t.mu.Lock()
		t.unsynced = true
		t.mu.Unlock()
	}
	return err
}

// read fills dst with the entries from first on.
func (t *indexFile) read(dst []byte, first int) error {
	t.mu.Lock()
	fromFile := min(max(t.stored-first, 0)*t.entrySize, len(dst))
	skip := min(max(first-t.stored, 0)*t.entrySize, len(t.buffer))
	copied := copy(dst[fromFile:], t.buffer[skip:])
	t.mu.Unlock()

	var err error
	if fromFile+copied < len(dst) {
		err = io.EOF
	} else if fromFile > 0 {
		err = t.file.ReadAt(dst[:fromFile], int64(first*t.entrySize))
	}
	if errors.Is(err, io.EOF) {
		return &Damage{File: t.file.Name(), Position: int64(first * t.entrySize), Cause: "the index has lost entries"}
	}
	return err
}

// last reads the last entry into dst, if there is one.
func (t *indexFile) last(dst []byte) (bool, error) {
	n := t.len()
	if n == 0 {
		return false, nil
	}
	return true, t.read(dst, n-1)
}

// search counts the leading entries that satisfy within, and copies the last
// of them to dst. With a good guess of their share, it reads one page.
func (t *indexFile) search(guess float64, dst []byte, within func(entry []byte) bool) (int, error) {
	low, high := 0, t.len()
	if high == 0 {
		return 0, nil
	}
	page := pages.Get().(*[pageSize]byte)
	defer pages.Put(page)
	for probe := int(min(max(guess, 0), 1) * float64(high)); low < high; probe = (low + high) / 2 {
		n := min(high-low, pageSize/2/t.entrySize)
		first := min(max(probe-n/2, low), high-n)
		if err := t.read(page[:n*t.entrySize], first); err != nil {
			return 0, err
		}
		k := sort.Search(n, func(i int) bool { return !within(page[i*t.entrySize : (i+1)*t.entrySize]) })
		if k > 0 {
			copy(dst, page[(k-1)*t.entrySize:k*t.entrySize])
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
func (t *indexFile) walk(first int, visit func(entry []byte) bool) (int, error) {
	end := t.len()
	if first >= end {
		return first, nil
	}
	page := pages.Get().(*[pageSize]byte)
	defer pages.Put(page)
	for first < end {
		chunk := page[:min(end-first, pageSize/t.entrySize)*t.entrySize]
		if err := t.read(chunk, first); err != nil {
			return first, err
		}
		for ; len(chunk) > 0; chunk, first = chunk[t.entrySize:], first+1 {
			if !visit(chunk[:t.entrySize]) {
				return first, nil
			}
		}
	}
	return first, nil
}

// keepWhile cuts the table at the first entry that fails the test.
func (t *indexFile) keepWhile(test func(entry []byte) bool) error {
	n, err := t.walk(0, test)
	if err != nil {
		return err
	}
	return t.truncate(n)
}

func (t *indexFile) truncate(n int) error {
	t.mu.Lock()
	if n >= t.stored {
		t.buffer = t.buffer[:(n-t.stored)*t.entrySize]
	} else {
		t.stored, t.buffer, t.unsynced, t.mustTruncate = n, nil, true, true
	}
	t.mu.Unlock()
	if !t.mustTruncate {
		return nil
	}
	err := t.file.Truncate(int64(t.stored * t.entrySize))
	t.mustTruncate = err != nil
	return err
}

// overwrite replaces all entries in place.
func (t *indexFile) overwrite(entries []byte) error {
	file, err := t.file.Pin()
	if err != nil {
		return err
	}
	defer t.file.Unpin()
	if _, err := file.WriteAt(entries, 0); err != nil {
		return err
	}
	t.mu.Lock()
	t.stored, t.buffer, t.unsynced = len(entries)/t.entrySize, nil, true
	t.mu.Unlock()
	return file.Truncate(int64(len(entries)))
}
