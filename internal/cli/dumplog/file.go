package dumplog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

const windowBytes = 64 << 10

// file is an input file, limited to its size when it was opened: a broker may be
// appending.
type file struct {
	handle *os.File
	size   int64

	window   []byte
	windowAt int64
}

func openFile(path string) (*file, error) {
	// Opening a pipe would wait for ever, so look first.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	handle, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &file{handle: handle, size: info.Size()}, nil
}

func (f *file) close() { f.handle.Close() }

// stream reads from position up to end.
func (f *file) stream(position, end int64) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(f.handle, position, end-position), windowBytes)
}

// read returns n bytes, or as many as the file has. They are valid until the next
// read.
func (f *file) read(position int64, n int) ([]byte, error) {
	end := min(position+int64(n), f.size)
	if position < f.windowAt || end > f.windowAt+int64(len(f.window)) {
		size := int(min(int64(max(n, windowBytes)), f.size-position))
		f.window, f.windowAt = slices.Grow(f.window[:0], size)[:size], position
		if _, err := f.handle.ReadAt(f.window, position); err != nil {
			f.window = nil
			if errors.Is(err, io.EOF) {
				err = errors.New("the file shrank while it was read")
			}
			return nil, fmt.Errorf("at byte %d: %w", position, err)
		}
	}
	return f.window[position-f.windowAt : end-f.windowAt], nil
}

// framingError means that no whole batch starts at a position.
type framingError struct{ error }

// batchHeader is a header and the magic byte on disk. If that is invalid, the header
// is parsed as magic 2.
type batchHeader struct {
	record.Header
	storedMagic int8
}

// header reads the header of the batch at position. A framingError means that the file
// is corrupt; any other error is from I/O.
func (f *file) header(position int64) (batchHeader, error) {
	prefix, err := f.read(position, record.HeaderSize)
	if err != nil {
		return batchHeader{}, err
	}
	var scratch [record.HeaderSize]byte
	prefix = scratch[:copy(scratch[:], prefix)]
	magic, overwritten := record.AssumeMagic2(prefix)

	h, err := record.ParseHeader(prefix)
	switch left := f.size - position; {
	case errors.Is(err, record.ErrTruncated):
		err = fmt.Errorf("the file ends %d bytes into a batch's header", left)
	case err == nil && int64(h.Size) > left:
		err = fmt.Errorf("a batch claims %d bytes, but the file ends after %d of them", h.Size, left)
	case err != nil && scratch == [record.HeaderSize]byte{}:
		err = errors.New("there are zeros in place of a batch, as in a preallocated segment or after a power cut")
	}
	if err != nil {
		return batchHeader{}, framingError{err}
	}
	if !overwritten {
		magic = h.Magic
	}
	return batchHeader{Header: h, storedMagic: magic}, nil
}
