package dumplog

import (
	"errors"
	"fmt"
	"io/fs"
)

// entry is one line of output. Its JSON form is its exported fields.
type entry interface {
	appendText(dst []byte) []byte
}

// origin is the first two fields of every JSON line.
type origin struct {
	Type string `json:"type"`
	File string `json:"file"`
}

func (d *dumper) origin(entryType string) origin { return origin{Type: entryType, File: d.path} }

func (d *dumper) print(e entry) {
	if d.jsonLines {
		d.checkWrite(d.json.Encode(e))
		return
	}
	d.line = append(e.appendText(d.line[:0]), '\n')
	_, err := d.stdout.Write(d.line)
	d.checkWrite(err)
}

// printText prints a line that only the text layouts have.
func (d *dumper) printText(format string, args ...any) {
	if !d.jsonLines {
		_, err := fmt.Fprintf(d.stdout, format+"\n", args...)
		d.checkWrite(err)
	}
}

// checkWrite stops the dump once a write fails. Main's last flush reports the error.
func (d *dumper) checkWrite(err error) { d.stopped = d.stopped || err != nil }

// printStderr writes to standard error, in step with standard output.
func (d *dumper) printStderr(format string, args ...any) {
	d.checkWrite(d.stdout.Flush())
	fmt.Fprintf(d.stderr, format+"\n", args...)
}

// problem is the JSON form of damage, or of a file that cannot be read.
type problem struct {
	origin
	Position *int64 `json:"position,omitempty"`
	Message  string `json:"message"`
}

// reportDamage reports corruption at a byte position.
func (d *dumper) reportDamage(position int64, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	d.report(problem{origin: d.origin("damage"), Position: &position, Message: message},
		fmt.Sprintf("damaged at byte %d: %s", position, message))
}

// reportError reports that the file, or the rest of it, cannot be dumped.
func (d *dumper) reportError(err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == d.path {
		err = pathErr.Err
	}
	d.report(problem{origin: d.origin("error"), Message: err.Error()}, err.Error())
}

func (d *dumper) report(p problem, text string) {
	d.failed = true
	if d.jsonLines {
		d.checkWrite(d.json.Encode(p))
	}
	d.printStderr("%s: %s", d.path, text)
}

// optionalLong prints a number as Java's OptionalLong does.
func optionalLong(value *int64) string {
	if value == nil {
		return "OptionalLong.empty"
	}
	return fmt.Sprintf("OptionalLong[%d]", *value)
}

// ptrIf returns a pointer to value if present, and otherwise nil.
func ptrIf[T any](present bool, value T) *T {
	if !present {
		return nil
	}
	return &value
}
