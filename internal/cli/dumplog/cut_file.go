package dumplog

import (
	"encoding/binary"
	"errors"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
)

// dumpCutFile prints the batches that a broker has set aside. Such a file often begins
// with damage, so the dump goes on after it, at the next valid batch.
func (d *dumper) dumpCutFile(f *file, name logfile.CutFile) error {
	d.printText("Set aside from offset: %d", name.First)
	l := logDump{dumper: d, file: f, lastRecord: -1}
	for l.position < min(f.size, d.maxBytes) && !d.stopped {
		h, err := f.header(l.position)
		_, misframed := errors.AsType[framingError](err)
		switch {
		case misframed:
			d.reportDamage(l.position, "%v", err)
		case err != nil || l.position+int64(h.Size) > d.maxBytes:
			return err
		default:
			if valid, err := l.dumpBatch(h); err != nil {
				return err
			} else if valid {
				l.position += int64(h.Size)
				continue
			}
		}
		if err := l.skipToValidBatch(name.First); err != nil {
			return err
		}
	}
	return nil
}

// skipToValidBatch tries each later position, since the damage may be in a length.
func (l *logDump) skipToValidBatch(firstOffset int64) error {
	const maxOffsetSpan = 1 << 31 // of a segment
	for l.position++; l.position < l.file.size; l.position++ {
		prefix, err := l.file.read(l.position, 8)
		if err != nil {
			return err
		}
		// Every format begins with an offset, which rules out nearly every position.
		if len(prefix) < 8 {
			continue
		}
		if offset := int64(binary.BigEndian.Uint64(prefix)); offset <= firstOffset || offset-firstOffset > maxOffsetSpan {
			continue
		}
		h, err := l.file.header(l.position)
		if _, misframed := errors.AsType[framingError](err); misframed || err == nil && h.storedMagic != h.Magic {
			continue
		} else if err != nil {
			return err
		}
		if _, crcErr, err := l.readBatch(h); err != nil || crcErr == nil {
			return err
		}
	}
	return nil
}
