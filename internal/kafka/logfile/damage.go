package logfile

import "fmt"

// DamageError says where and how an index, a snapshot or a checkpoint is wrong.
type DamageError struct {
	Position int64 // the byte at which it shows
	Cause    string
}

func (e *DamageError) Error() string { return fmt.Sprintf("at byte %d: %s", e.Position, e.Cause) }

func damageAt(position int64, format string, args ...any) error {
	return &DamageError{Position: position, Cause: fmt.Sprintf(format, args...)}
}
