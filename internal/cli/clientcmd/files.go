package clientcmd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is room for about a million partitions.
const maxFileBytes = 128 << 20

// ReadFile returns a file's bytes, unless it is larger than maxFileBytes.
func ReadFile(path string) ([]byte, error) {
	var data []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; check the path", Printable(path), err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %s; check the path", Printable(path), FormatBytes(maxFileBytes))
	}
	return data, nil
}

// ReadText returns a file as UTF-8 with LF line ends. The file must be UTF-8, or
// UTF-16 with a byte order mark.
func ReadText(path string) ([]byte, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	// Decoding never fails: invalid bytes show as RuneError. In a valid file that is
	// an ordinary character.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	valid := utf8.Valid(data) || isUTF16Of(text, data, unicode.LittleEndian) || isUTF16Of(text, data, unicode.BigEndian)
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	if at := bytes.IndexFunc(text, func(r rune) bool { return r == 0 || r == utf8.RuneError && !valid }); at >= 0 {
		line := FileLine{path, 1 + bytes.Count(text[:at], []byte("\n"))}
		return nil, line.Errorf("this is not valid text; save the file as UTF-8, or as UTF-16 with a byte order mark")
	}
	return text, nil
}

func isUTF16Of(text, data []byte, order unicode.Endianness) bool {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().Bytes(text)
	return err == nil && bytes.Equal(encoded, data)
}

// A FileLine is a line of an input file.
type FileLine struct {
	Path   string
	Number int
}

// Errorf returns an error that starts with the file and the line number.
func (l FileLine) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s line %d: %w", Printable(l.Path), l.Number, fmt.Errorf(format, args...))
}
