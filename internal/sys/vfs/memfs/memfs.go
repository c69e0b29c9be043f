// Package memfs is a disk in memory for tests. It knows which bytes and which
// directory entries have been synced, and so what a crash may leave; it can
// also fail and fill up. Relative paths start at the root.
//
// FS.mu guards everything, and is not held while an Interceptor runs.
package memfs

import (
	"io/fs"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs"
)

const defaultCapacity = 1 << 40

// Kind is the method behind an operation.
type Kind string

// Opening a file with O_CREATE or O_TRUNC is Create. Closing is no operation:
// it neither fails nor changes the disk.
const (
	Open       Kind = "open"
	Read       Kind = "read"
	ReadDir    Kind = "readdir"
	Stat       Kind = "stat"
	Space      Kind = "statfs"
	Create     Kind = "create"
	Write      Kind = "write"
	Truncate   Kind = "truncate"
	Sync       Kind = "sync"
	Mkdir      Kind = "mkdir"
	Rename     Kind = "rename"
	Remove     Kind = "remove"
	SetModTime Kind = "chtimes"
	SyncDir    Kind = "syncdir"
	Lock       Kind = "lock"
)

// Mutates reports whether such an operation can change what a crash leaves.
func (k Kind) Mutates() bool {
	return k != Open && k != Read && k != ReadDir && k != Stat && k != Space
}

// Op is an operation about to happen.
type Op struct {
	Kind Kind
	// Path is a rename's source, and the name under which a file was opened.
	Path string
	// Number counts operations of every kind, from 1.
	Number int
}

// Interceptor runs before each operation, which fails with its error, such as
// syscall.EIO, and then has no effect. It may block, and it may call Crash.
type Interceptor func(Op) error

// FS implements vfs.FS.
type FS struct {
	*disk
	// inspecting keeps operations from the counts and the interceptor.
	inspecting bool
}

type disk struct {
	mu   sync.Mutex
	root *node
	// journal has the changes to directories that are not yet synced, in order.
	journal []entryChange
	// powerCuts and copies count those that led to this disk.
	powerCuts, copies int

	capacity  int64
	used      int64
	openFiles int
	counts    map[Kind]int
	total     int
	intercept Interceptor
}

var _ vfs.FS = (*FS)(nil)

// New returns an empty disk of 1 TiB.
func New() *FS {
	return &FS{disk: &disk{root: newDirectory(), capacity: defaultCapacity, counts: make(map[Kind]int)}}
}

// Inspect returns the same disk for a checker, whose operations are neither
// counted nor intercepted.
func (f *FS) Inspect() *FS { return &FS{disk: f.disk, inspecting: true} }

// Intercept replaces the interceptor; nil removes it.
func (f *FS) Intercept(intercept Interceptor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = intercept
}

// Halt fails every later operation with EIO, so that what ran before a crash
// can be shut down without effect.
func (f *FS) Halt() { f.Intercept(func(Op) error { return syscall.EIO }) }

// SetCapacity sizes the disk. Files take it up in pages of 4 KiB, and holes
// take nothing. A write that does not fit stops short with ENOSPC.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// CacheID implements vfs.FS. Only a power cut or Copy changes it.
func (f *FS) CacheID(string) (vfs.CacheID, error) {
	return vfs.CacheID{Boot: strconv.Itoa(f.powerCuts), File: strconv.Itoa(f.copies)}, nil
}

// Used returns the bytes taken up, also by removed files that are still open.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used
}

// Count returns how many operations of these kinds were attempted, or of all
// kinds if none is given.
func (f *FS) Count(kinds ...Kind) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(kinds) == 0 {
		return f.total
	}
	n := 0
	for _, kind := range kinds {
		n += f.counts[kind]
	}
	return n
}

// OpenFiles returns the number of descriptors in use, locks included.
func (f *FS) OpenFiles() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.openFiles
}

// do counts and intercepts an operation, then runs it under the lock.
func (f *FS) do(kind Kind, path string, operation func() error) error {
	err := f.runInterceptor(kind, path)
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		err = operation()
	}
	if err != nil {
		return &fs.PathError{Op: string(kind), Path: path, Err: err}
	}
	return nil
}

func (f *FS) runInterceptor(kind Kind, path string) error {
	if f.inspecting {
		return nil
	}
	f.mu.Lock()
	f.counts[kind]++
	f.total++
	op, intercept := Op{Kind: kind, Path: path, Number: f.total}, f.intercept
	f.mu.Unlock()
	if intercept == nil {
		return nil
	}
	return intercept(op)
}

// node is a file or, if it has entries, a directory.
type node struct {
	modified time.Time

	entries, syncedEntries map[string]*node

	data, syncedData content
	unsynced         []dataChange
	opens            int
	unlinked, locked bool
}

func newDirectory() *node {
	return &node{modified: time.Now(), entries: make(map[string]*node), syncedEntries: make(map[string]*node)}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) info(name string) fs.FileInfo {
	return fileInfo{name: name, size: n.data.size, modified: n.modified, dir: n.isDir()}
}

// release frees a file's space once it has neither a name nor a descriptor.
func (f *FS) release(n *node) {
	if n.unlinked && n.opens == 0 {
		f.used -= n.data.allocated()
	}
}

type fileInfo struct {
	name     string
	size     int64
	modified time.Time
	dir      bool
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) ModTime() time.Time { return i.modified }
func (i fileInfo) IsDir() bool        { return i.dir }
func (i fileInfo) Sys() any           { return nil }

func (i fileInfo) Mode() fs.FileMode {
	if i.dir {
		return fs.ModeDir | 0o755
	}
	return 0o644
}
