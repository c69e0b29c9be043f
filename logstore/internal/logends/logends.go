// Package logends owns the file in which a log directory notes where each of its logs
// ends. The file is overwritten in place and never synced, so it is exact after kill -9,
// and means nothing after a power cut. Its header tells the two apart.
//
// After the header, each slot has a Key and three big-endian offsets. A free slot is zeros.
//
// Lock order: Slot.mu, File.mu. Only the first is held during I/O.
package logends

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/logstore/internal/files"
)

// FileName is at the top of a log directory, where Kafka ignores it.
const FileName = "klamm-log-ends"

const (
	keyBytes  = 16
	slotBytes = keyBytes + 3*8
)

// Key stands for a partition's name, or for a part of the file's cache id in the header.
type Key [keyBytes]byte

// KeyOf returns a partition's key.
func KeyOf(partition topic.Partition) Key { return hash(partition.String()) }

// header also covers the format's version, so that another format reads as a power cut.
func header(id vfs.CacheID) []byte {
	boot, file := hash("1 "+id.Boot), hash(id.File)
	return append(boot[:], file[:]...)
}

func hash(text string) Key {
	sum := sha256.Sum256([]byte(text))
	return Key(sum[:])
}

// Offsets are what the file holds of one log.
type Offsets struct{ End, Synced, HighWatermark int64 }

// State is what has become of the last run's file.
type State int8

const (
	// Absent means that there is none.
	Absent State = iota
	// Restarted means that the machine has restarted, or may have.
	Restarted
	// Copied means that the file is a copy, made on this machine since it started.
	Copied
	// Intact means that the file has every write of the last run.
	Intact
)

// Read returns what the last run left. There are offsets only if the file is Copied or Intact.
func Read(fsys vfs.FS, dir *files.Dir) (offsets map[Key]Offsets, state State, err error) {
	data, err := dir.Read(FileName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Absent, nil
	} else if err != nil {
		return nil, Absent, err
	}
	id, unknown := fsys.CacheID(dir.Path(FileName))
	switch want := header(id); {
	case unknown != nil || len(data) < len(want) || Key(data) != Key(want):
		return nil, Restarted, nil //nolint:nilerr // Without a cache id, every crash counts as a power cut.
	case bytes.HasPrefix(data, want):
		state = Intact
	default:
		state = Copied
	}
	offsets = make(map[Key]Offsets)
	for slot := range slices.Chunk(data[2*keyBytes:], slotBytes) {
		if len(slot) == slotBytes && Key(slot) != (Key{}) {
			field := func(i int) int64 { return int64(binary.BigEndian.Uint64(slot[keyBytes+8*i:])) }
			offsets[Key(slot)] = Offsets{field(0), field(1), field(2)}
		}
	}
	return offsets, state, nil
}

// File is the file of the present run.
type File struct {
	handle files.Handle
	// Changed is set by each write, for the owner to clear.
	Changed atomic.Bool

	mu   sync.Mutex
	size int64
	free []int64
}

// Create replaces the last run's file with one that has the given slots.
func Create(fsys vfs.FS, dir *files.Dir, slots []*Slot) (*File, error) {
	const temporary = FileName + logfile.TempSuffix
	if err := dir.Write(temporary, nil); err != nil {
		return nil, err
	}
	id, _ := fsys.CacheID(dir.Path(temporary)) // Read then trusts nothing.
	f, data := new(File), header(id)
	for _, s := range slots {
		s.position = int64(len(data))
		data = append(data, s.data[:]...)
	}
	if err := dir.Write(temporary, data); err != nil {
		return nil, errors.Join(err, dir.Remove(temporary))
	}
	if err := dir.Rename(temporary, FileName); err != nil {
		return nil, err
	}
	f.size = int64(len(data))
	f.handle.Init(dir, FileName, false)
	for _, s := range slots {
		s.file = f
	}
	return f, nil
}

// Close gives up the descriptor. Later updates fail with files.ErrClosed.
func (f *File) Close() { f.handle.Close() }

func (f *File) allocate() (position int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.free); n > 0 {
		position, f.free = f.free[n-1], f.free[:n-1]
		return position
	}
	f.size += slotBytes
	return f.size - slotBytes
}

func (f *File) write(data []byte, position int64) error {
	file, err := f.handle.Pin()
	if err != nil {
		return err
	}
	defer f.handle.Unpin()
	f.Changed.Store(true)
	_, err = file.WriteAt(data, position)
	return err
}

// Slot is one log's place in a File. It takes none while the log has never had a record.
type Slot struct {
	mu       sync.Mutex
	file     *File
	position int64
	offsets  Offsets
	data     [slotBytes]byte
	freed    bool
}

// Init gives a slot its partition and its first offsets, before it is shared.
func (s *Slot) Init(partition topic.Partition, offsets Offsets) {
	key := KeyOf(partition)
	copy(s.data[:], key[:])
	s.set(offsets)
}

func (s *Slot) set(o Offsets) {
	s.offsets = o
	for i, offset := range [...]int64{o.End, o.Synced, o.HighWatermark} {
		binary.BigEndian.PutUint64(s.data[keyBytes+8*i:], uint64(offset))
	}
}

// Log supplies what a Slot records.
type Log interface {
	// Ends returns the log's offsets, and the file of the directory that holds it, or nil.
	Ends() (Offsets, *File)
}

// Update writes the log's offsets, if they or its directory have changed. It reads them
// under its lock, so that older ones never overwrite newer.
func (s *Slot) Update(log Log) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, file := log.Ends()
	// What has come through a power cut is synced before the log knows it.
	o.Synced = min(max(o.Synced, s.offsets.Synced), o.End)
	if s.freed || file == nil || o == s.offsets && (file == s.file || o.End == 0) {
		return nil
	}
	if file != s.file {
		_ = s.release() // The old directory's next start finds that the log has moved.
		s.file, s.position = file, file.allocate()
	}
	s.set(o)
	err := file.write(s.data[:], s.position)
	if err != nil {
		s.offsets.End = -1 // The next call tries again.
	}
	return err
}

// Free ends the slot's use, once its log is deleted.
func (s *Slot) Free() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freed = true
	return s.release()
}

func (s *Slot) release() error {
	f := s.file
	if f == nil {
		return nil
	}
	s.file = nil
	err := f.write(make([]byte, slotBytes), s.position)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.free = append(f.free, s.position)
	return err
}
