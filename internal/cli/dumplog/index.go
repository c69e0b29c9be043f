package dumplog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
)

// indexKind is what differs between the offset index and the time index.
type indexKind interface {
	// next decodes an entry, and says if it is out of order.
	next(data []byte, at origin) (e entry, reason string)
	// verify says how the entry last decoded disagrees with the log.
	verify(log *file) (reason string, err error)
}

func (d *dumper) dumpIndex(f *file, name logfile.SegmentFile) error {
	var kind indexKind = &offsetIndex{base: name.BaseOffset, last: logfile.IndexEntry{Offset: name.BaseOffset - 1, Position: -1}}
	entryType, entrySize := "index", int64(logfile.IndexEntrySize)
	if name.Kind == logfile.TimeIndex {
		kind = &timeIndex{base: name.BaseOffset, last: logfile.TimeIndexEntry{Offset: name.BaseOffset, Timestamp: -1}}
		entryType, entrySize = "timeindex", logfile.TimeIndexEntrySize
	}
	if f.size == 0 && name.Kind == logfile.Index {
		d.printText("%s is empty.", d.path)
		return nil
	}
	end, err := endOfEntries(f, entrySize)
	if err != nil {
		return err
	}
	log, err := d.openLogOf(name)
	if err != nil {
		return err
	}
	if log != nil {
		defer log.close()
	}

	valid, printing := true, !d.indexSanityOnly && !d.verifyIndexOnly
	if end == 0 && f.size >= entrySize && printing && !d.jsonLines {
		// Kafka's tool shows the first entry of an index that is all padding.
		e, _ := kind.next(make([]byte, entrySize), origin{})
		d.print(e)
	}
	for position := int64(0); position < end && !d.stopped; position += entrySize {
		data, err := f.read(position, int(entrySize))
		if err != nil {
			return err
		}
		e, reason := kind.next(data, d.origin(entryType))
		if printing {
			d.print(e)
		}
		if reason == "" && log != nil {
			if reason, err = kind.verify(log); err != nil {
				return err
			}
		}
		if reason != "" {
			valid = false
			d.reportDamage(position, "%s", reason)
		}
	}
	d.finishIndex(f, entrySize, valid)
	return nil
}

func (d *dumper) finishIndex(f *file, entrySize int64, valid bool) {
	switch partial := f.size % entrySize; {
	case partial != 0:
		d.reportDamage(f.size-partial, "the index has %d bytes, which is not a multiple of the %d of an entry", f.size, entrySize)
	case valid && d.indexSanityOnly:
		d.printText("%s passed sanity check.", d.path)
	}
}

// endOfEntries leaves out the zeros with which Kafka pads an active index.
func endOfEntries(f *file, entrySize int64) (int64, error) {
	for end := f.size - f.size%entrySize; end > 0; {
		start := max(end-windowBytes, 0)
		data, err := f.read(start, int(end-start))
		if err != nil {
			return 0, err
		}
		if n := len(bytes.TrimRight(data, "\x00")); n > 0 {
			return (start + int64(n) + entrySize - 1) / entrySize * entrySize, nil
		}
		end = start
	}
	return 0, nil
}

// openLogOf opens an index's log segment. It returns nil if the index is checked
// without it.
func (d *dumper) openLogOf(index logfile.SegmentFile) (*file, error) {
	if d.indexSanityOnly {
		return nil, nil
	}
	index.Kind = logfile.Log
	path := filepath.Join(filepath.Dir(d.path), index.String())
	log, err := openFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !d.verifyIndexOnly:
		d.printStderr("%s: not checked against its log, as %s is missing", d.path, index)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot check it against %s: %w", index, err)
	}
	return log, nil
}

// seek returns the first batch from position on that reaches offset, and its
// position, or says why there is none.
func seek(log *file, position, offset int64) (h batchHeader, at int64, reason string, err error) {
	for ; position < log.size; position += int64(h.Size) {
		h, err = log.header(position)
		if _, ok := errors.AsType[framingError](err); ok {
			return h, position, fmt.Sprintf("the entry for offset %d leads to byte %d of the log, where %v", offset, position, err), nil
		}
		if err != nil || h.LastOffset >= offset {
			return h, position, "", err
		}
	}
	return h, position, fmt.Sprintf("the entry for offset %d leads beyond the log's %d bytes", offset, log.size), nil
}

type offsetIndex struct {
	base int64
	last logfile.IndexEntry
}

type offsetIndexEntry struct {
	origin
	Offset   int64 `json:"offset"`
	Position int32 `json:"position"`
}

func (e offsetIndexEntry) appendText(dst []byte) []byte {
	return fmt.Appendf(dst, "offset: %d position: %d", e.Offset, e.Position)
}

func (x *offsetIndex) next(data []byte, at origin) (e entry, reason string) {
	this := logfile.ParseIndexEntry(data, x.base)
	switch {
	case this.Offset < x.base || this.Position < 0:
		reason = fmt.Sprintf("offset %d at position %d lies before the segment", this.Offset, this.Position)
	case this.Offset <= x.last.Offset || this.Position <= x.last.Position:
		reason = fmt.Sprintf("offset %d at position %d follows offset %d at position %d", this.Offset, this.Position, x.last.Offset, x.last.Position)
	}
	x.last = this
	return offsetIndexEntry{origin: at, Offset: this.Offset, Position: this.Position}, reason
}

// An index entry covers one append: the position of its first batch, and the last
// offset of its last. A follower appends many batches at once.
func (x *offsetIndex) verify(log *file) (string, error) {
	h, _, reason, err := seek(log, int64(x.last.Position), x.last.Offset)
	if reason != "" || err != nil || h.LastOffset == x.last.Offset {
		return reason, err
	}
	first, err := log.header(int64(x.last.Position))
	return fmt.Sprintf("the index has offset %d at position %d, but the batch there ends at offset %d, and no later one at %[1]d",
		x.last.Offset, x.last.Position, first.LastOffset), err
}

type timeIndex struct {
	base int64
	last logfile.TimeIndexEntry

	position int64 // in the log, of the last entry that agreed with it
	verified int64 // that entry's offset
}

type timeIndexEntry struct {
	origin
	Timestamp int64 `json:"timestamp"`
	Offset    int64 `json:"offset"`
}

func (e timeIndexEntry) appendText(dst []byte) []byte {
	return fmt.Appendf(dst, "timestamp: %d offset: %d", e.Timestamp, e.Offset)
}

func (x *timeIndex) next(data []byte, at origin) (e entry, reason string) {
	this := logfile.ParseTimeIndexEntry(data, x.base)
	switch {
	case this.Offset < x.base || this.Timestamp < 0:
		reason = fmt.Sprintf("timestamp %d at offset %d lies before the segment", this.Timestamp, this.Offset)
	case this.Offset < max(x.last.Offset, x.verified) || this.Timestamp <= x.last.Timestamp:
		reason = fmt.Sprintf("timestamp %d at offset %d is out of order, after timestamp %d at offset %d",
			this.Timestamp, this.Offset, x.last.Timestamp, x.last.Offset)
	}
	x.last = this
	return timeIndexEntry{origin: at, Timestamp: this.Timestamp, Offset: this.Offset}, reason
}

func (x *timeIndex) verify(log *file) (string, error) {
	h, at, reason, err := seek(log, x.position, x.last.Offset)
	switch {
	case reason != "" || err != nil:
		return reason, err
	case h.MaxTimestamp != x.last.Timestamp:
		return fmt.Sprintf("the index has timestamp %d at offset %d, but the largest in that batch is %d",
			x.last.Timestamp, x.last.Offset, h.MaxTimestamp), nil
	}
	x.position, x.verified = at, x.last.Offset
	return "", nil
}
