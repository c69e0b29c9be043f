// Package properties reads a .properties file as java.util.Properties reads a
// stream of bytes, and also says on which line each entry starts. It holds
// only values, and takes no locks.
package properties

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Entry is one key and its value, with escapes decoded. As in Java, the value
// keeps any spaces at its end.
type Entry struct {
	Key, Value string
	// Line is the number of the entry's first line, from 1.
	Line int
}

// SyntaxError is the only error that Parse returns. It never quotes a value,
// which may be a password.
type SyntaxError struct {
	Line   int
	Reason string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Reason) }

const (
	blanks  = " \t\f"
	utf8BOM = "\xef\xbb\xbf"
)

// Parse returns the entries in order, repeated keys included; in Java the last
// one counts. The text is Latin-1. It differs from Java in skipping a UTF-8
// byte order mark and in refusing UTF-16 and binary files, which Java turns
// into garbage keys.
func Parse(data []byte) ([]Entry, error) {
	if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		return nil, &SyntaxError{Line: 1, Reason: "the file is UTF-16; save it as ASCII or Latin-1"}
	}
	lines := scanner{rest: strings.TrimPrefix(string(data), utf8BOM)}
	var entries []Entry
	for {
		text, line, ok := lines.entry()
		if !ok {
			return entries, nil
		}
		rawKey, rawValue := split(text)
		if strings.Contains(rawKey, "\x00") {
			return nil, &SyntaxError{Line: line, Reason: "the file has a NUL byte, so it is UTF-16 or not text; save it as ASCII or Latin-1"}
		}
		key, ok := unescape(rawKey)
		if !ok {
			return nil, &SyntaxError{Line: line, Reason: badEscape}
		}
		value, ok := unescape(rawValue)
		if !ok {
			return nil, &SyntaxError{Line: line, Reason: fmt.Sprintf("the value of %q: %s", key, badEscape)}
		}
		entries = append(entries, Entry{Key: key, Value: value, Line: line})
	}
}

const badEscape = `\u must be followed by four hexadecimal digits; write \\ for a backslash`

type scanner struct {
	rest string
	line int // lines read so far
}

// next returns a line without its leading blanks, and the bytes that end it.
func (s *scanner) next() (text, ending string) {
	s.line++
	end := strings.IndexAny(s.rest, "\r\n")
	switch {
	case end < 0:
		end = len(s.rest)
	case strings.HasPrefix(s.rest[end:], "\r\n"):
		ending = "\r\n"
	default:
		ending = s.rest[end : end+1]
	}
	text, s.rest = s.rest[:end], s.rest[end+len(ending):]
	return strings.TrimLeft(text, blanks), ending
}

// entry joins the lines of the next entry, and returns the first one's number.
func (s *scanner) entry() (text string, line int, ok bool) {
	var joined strings.Builder
	for s.rest != "" {
		text, ending := s.next()
		if joined.Len() == 0 {
			if text == "" || text[0] == '#' || text[0] == '!' {
				continue
			}
			line = s.line
		}
		backslashes := len(text) - len(strings.TrimRight(text, `\`))
		if backslashes%2 == 0 {
			joined.WriteString(text)
			break
		}
		joined.WriteString(text[:len(text)-1])
		// In Java a lone backslash at the very end is an entry with an empty
		// key, unless CRLF follows it.
		if s.rest == "" && ending != "\r\n" {
			return joined.String(), line, true
		}
	}
	return joined.String(), line, joined.Len() > 0
}

// split ends the key at the first unescaped '=', ':' or blank. Blanks may
// stand around one such separator.
func split(text string) (key, value string) {
	end := 0
	for end < len(text) && !strings.ContainsRune("=:"+blanks, rune(text[end])) {
		if text[end] == '\\' {
			end++
		}
		end++
	}
	key, value = text[:end], strings.TrimLeft(text[end:], blanks)
	if value != "" && (value[0] == '=' || value[0] == ':') {
		value = strings.TrimLeft(value[1:], blanks)
	}
	return key, value
}

// unescape decodes Latin-1 text in which every backslash has a byte after it.
// Two \u escapes may form one character; half a pair becomes U+FFFD.
func unescape(raw string) (string, bool) {
	units := make([]uint16, 0, len(raw))
	for i := 0; i < len(raw); i++ {
		if raw[i] != '\\' {
			units = append(units, uint16(raw[i]))
			continue
		}
		i++
		if raw[i] != 'u' {
			units = append(units, uint16(escaped(raw[i])))
			continue
		}
		if i+4 >= len(raw) {
			return "", false
		}
		unit, err := strconv.ParseUint(raw[i+1:i+5], 16, 16)
		if err != nil {
			return "", false
		}
		units = append(units, uint16(unit))
		i += 4
	}
	return string(utf16.Decode(units)), true
}

func escaped(c byte) byte {
	if i := strings.IndexByte("tnrf", c); i >= 0 {
		return "\t\n\r\f"[i]
	}
	return c
}
