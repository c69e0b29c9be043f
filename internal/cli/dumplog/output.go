package dumplog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// entry is one line of output. Its JSON form is its exported fields.
type entry interface {
	appendText(dst []byte, o *options) []byte
}

// origin opens every JSON line.
type origin struct {
	Type string `json:"type"`
	File string `json:"file"`
}

func (d *dumper) origin(entryType string) origin { return origin{Type: entryType, File: d.path} }

func newJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

func (d *dumper) print(e entry) {
	if d.jsonLines {
		d.wrote(d.json.Encode(e))
		return
	}
	d.line = append(e.appendText(d.line[:0], &d.options), '\n')
	_, err := d.stdout.Write(d.line)
	d.wrote(err)
}

// remark prints a line that only the text layouts have.
func (d *dumper) remark(format string, args ...any) {
	if !d.jsonLines {
		_, err := fmt.Fprintf(d.stdout, format+"\n", args...)
		d.wrote(err)
	}
}

// wrote ends the work once the output fails. Main's last flush reports why.
func (d *dumper) wrote(err error) { d.stopped = d.stopped || err != nil }

// note writes to standard error, in step with standard output.
func (d *dumper) note(format string, args ...any) {
	d.wrote(d.stdout.Flush())
	fmt.Fprintf(d.stderr, format+"\n", args...)
}

// problem is the JSON form of damage, or of a file that cannot be read.
type problem struct {
	origin
	Position *int64 `json:"position,omitempty"`
	Message  string `json:"message"`
}

// damage reports that the file is wrong from a byte on.
func (d *dumper) damage(position int64, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	d.report(problem{origin: d.origin("damage"), Position: &position, Message: message},
		fmt.Sprintf("damaged at byte %d: %s", position, message))
}

// fail reports that the file, or the rest of it, cannot be dumped.
func (d *dumper) fail(err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == d.path {
		err = pathErr.Err
	}
	d.report(problem{origin: d.origin("error"), Message: err.Error()}, err.Error())
}

func (d *dumper) report(p problem, text string) {
	d.failed = true
	if d.jsonLines {
		d.wrote(d.json.Encode(p))
	}
	d.note("%s: %s", d.path, text)
}

// optional prints a number as Java's OptionalLong does.
func optional(value *int64) string {
	if value == nil {
		return "OptionalLong.empty"
	}
	return fmt.Sprintf("OptionalLong[%d]", *value)
}

// when returns value if present, and otherwise nil.
func when[T any](present bool, value T) *T {
	if !present {
		return nil
	}
	return &value
}
