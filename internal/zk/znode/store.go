// Package znode defines the interface to the ZooKeeper tree that holds cluster
// metadata, and the paths and JSON that Kafka keeps there (Kafka's ZkData). Packages
// zookeeper, embedded and memstore implement the interface. It takes no locks.
package znode

import (
	"context"
	"errors"
)

// Store is a tree of znodes. Paths never include a chroot.
type Store interface {
	// Connect opens a session, trying until ctx ends.
	Connect(ctx context.Context) (Session, error)
	Close() error
}

// Session is a ZooKeeper session. It survives lost connections but not expiry: a call
// made on one session never runs in the next. Its methods are safe for concurrent use,
// and concurrent calls overlap.
//
// While the store is unreachable, calls wait for it until ctx ends.
type Session interface {
	// ID is the owner of this session's ephemeral nodes.
	ID() int64
	Get(ctx context.Context, path string) ([]byte, Stat, error)
	// Children returns names, sorted.
	Children(ctx context.Context, path string) ([]string, error)
	// Multi applies all of ops or none. If an operation fails, the error is an *OpError.
	Multi(ctx context.Context, ops ...Op) ([]Result, error)
	// Sync makes later reads see every write that anyone has completed.
	Sync(ctx context.Context) error
	// Watch calls notify at least once after each later change to path, until ctx or the
	// session ends. The node need not exist. Calls may be spurious, so notify should only
	// trigger a read. It must not block.
	Watch(ctx context.Context, path string, kind WatchKind, notify func()) error
	// Done is closed when the session has expired or been closed.
	Done() <-chan struct{}
	// Close ends the session and removes its ephemeral nodes.
	Close() error
}

// WatchKind chooses the changes that a watch reports.
type WatchKind int

// Both kinds also report the node's own creation and deletion.
const (
	WatchData WatchKind = iota
	WatchChildren
)

// Stat is what the store records about a node.
type Stat struct {
	// Version counts the changes to the node's data, from 0.
	Version int32
	// CreatedZxid is the transaction that created the node. That of a
	// broker's registration is its broker epoch.
	CreatedZxid int64
	// ModifiedZxid is the transaction that last set the data, or else CreatedZxid.
	ModifiedZxid int64
	// CreatedMillis is when the node was created, in Unix time.
	CreatedMillis int64
	// EphemeralOwner is the session of an ephemeral node, and otherwise 0.
	EphemeralOwner int64
}

// AnyVersion makes a write unconditional.
const AnyVersion int32 = -1

// OpKind is what an Op does.
type OpKind int

// The operations of a Multi.
const (
	OpCheck OpKind = iota
	OpCreate
	OpCreateEphemeral
	// OpCreateSequential appends a ten-digit counter to the path.
	OpCreateSequential
	OpSet
	OpDelete
)

// Op is one step of a Multi.
type Op struct {
	Kind    OpKind
	Path    string
	Data    []byte
	Version int32
}

// Check requires path to be at version.
func Check(path string, version int32) Op { return Op{Kind: OpCheck, Path: path, Version: version} }

// Create makes a node under an existing parent. Nil data is ZooKeeper's null.
func Create(path string, data []byte) Op { return Op{Kind: OpCreate, Path: path, Data: data} }

// CreateEphemeral makes a node that is deleted when the session ends.
func CreateEphemeral(path string, data []byte) Op {
	return Op{Kind: OpCreateEphemeral, Path: path, Data: data}
}

// CreateSequential makes a node whose path is prefix and a rising number.
func CreateSequential(prefix string, data []byte) Op {
	return Op{Kind: OpCreateSequential, Path: prefix, Data: data}
}

// Set replaces the data of a node that is at version.
func Set(path string, data []byte, version int32) Op {
	return Op{Kind: OpSet, Path: path, Data: data, Version: version}
}

// Delete removes a childless node that is at version.
func Delete(path string, version int32) Op { return Op{Kind: OpDelete, Path: path, Version: version} }

// Result is the outcome of one Op.
type Result struct {
	// Path is the node that a create made.
	Path string
	// Stat is the node's state after a Set.
	Stat Stat
}

// The errors that a store returns.
var (
	ErrNoNode     = errors.New("no such znode")
	ErrNodeExists = errors.New("the znode exists")
	ErrBadVersion = errors.New("the znode has changed")
	ErrNotEmpty   = errors.New("the znode has children")
	// ErrEphemeralParent refuses a child of an ephemeral node.
	ErrEphemeralParent = errors.New("an ephemeral znode cannot have children")
	ErrBadPath         = errors.New("not a valid znode path")
	// ErrTooLarge means that a Multi exceeds MaxMultiBytes, and was not sent.
	ErrTooLarge = errors.New("too large for one ZooKeeper request")
	// ErrSessionEnded means that the session has expired or been closed.
	ErrSessionEnded = errors.New("the ZooKeeper session has ended")
	// ErrUnknownOutcome means that a Multi was sent but got no response. Sync, then read
	// back, to learn whether it was applied.
	ErrUnknownOutcome = errors.New("the outcome of the write is unknown")
)

// MaxMultiBytes bounds the sum of Op.Size over one Multi. ZooKeeper drops the
// connection on a request above 1 MiB.
const MaxMultiBytes = 1000 << 10

// OpError names the operation that made a Multi fail.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string { return e.Path + ": " + e.Err.Error() }
func (e *OpError) Unwrap() error { return e.Err }
