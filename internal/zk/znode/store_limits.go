package znode

import (
	"fmt"
	"strings"
)

// opOverhead covers an operation's header, lengths, flags and ACL.
const opOverhead = 64

// Size is what the operation counts for against MaxMultiBytes.
func (op Op) Size() int { return opOverhead + len(op.Path) + len(op.Data) }

// ValidateMulti rejects a malformed path, and a write that is too large. Every store
// calls it, so that all return the same errors.
func ValidateMulti(ops []Op) error {
	size := 0
	for i, op := range ops {
		path := op.Path
		if op.Kind == OpCreateSequential {
			path += "0"
		}
		if !validPath(path) || path == "/" && op.Kind == OpDelete {
			return &OpError{Index: i, Path: op.Path, Err: ErrBadPath}
		}
		if op.Kind < OpCheck || op.Kind > OpDelete {
			return &OpError{Index: i, Path: op.Path, Err: fmt.Errorf("unknown operation %d", op.Kind)}
		}
		size += op.Size()
	}
	if size > MaxMultiBytes {
		return fmt.Errorf("a write of %d bytes, ending at %s, is %w", size, ops[len(ops)-1].Path, ErrTooLarge)
	}
	return nil
}

// ValidatePath returns ErrBadPath for a path that ZooKeeper would refuse.
func ValidatePath(path string) error {
	if !validPath(path) {
		return fmt.Errorf("%q is %w", path, ErrBadPath)
	}
	return nil
}

func validPath(path string) bool {
	if path == "/" {
		return true
	}
	rest, absolute := strings.CutPrefix(path, "/")
	if !absolute || strings.ContainsFunc(rest, forbiddenInPath) {
		return false
	}
	for name := range strings.SplitSeq(rest, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return true
}

// forbiddenInPath follows ZooKeeper's rules. The last range includes invalid UTF-8,
// and the characters that Java holds as surrogate pairs.
func forbiddenInPath(r rune) bool {
	return r < 0x20 || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0
}
