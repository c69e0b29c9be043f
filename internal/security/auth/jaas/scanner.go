package jaas

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A token is one of these, or else a byte of punctuation.
const (
	endToken = -1 - iota
	textToken
)

var (
	// In Java's tokenizer, one slash is enough to begin a comment.
	spaceOrComment = regexp.MustCompile(`^(?:[\x00- ]|/\*(?s:.*?)\*/|/[^\r\n]*)*`)
	word           = regexp.MustCompile(`^[\w$.*\-\x{a0}-\x{10ffff}]+`)
	quoted         = regexp.MustCompile(`^(?:"(?:\\(?s:.)|[^\\"\n])*"|'(?:\\(?s:.)|[^\\'\n])*')`)
	escape         = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|(?s:.))`)
)

// scanner holds the current token. After its first error it yields only endToken.
type scanner struct {
	rest  string
	line  int
	kind  int
	value string // of a textToken
	err   error
}

func newScanner(text string) *scanner {
	s := &scanner{rest: text, line: 1}
	s.next()
	return s
}

func (s *scanner) take(pattern *regexp.Regexp) string {
	match := pattern.FindString(s.rest)
	s.rest, s.line = s.rest[len(match):], s.line+strings.Count(match, "\n")
	return match
}

func (s *scanner) next() {
	s.take(spaceOrComment)
	s.kind, s.value = textToken, s.take(word)
	switch {
	case s.value != "":
	case s.rest == "":
		s.kind = endToken
	case s.rest[0] != '"' && s.rest[0] != '\'':
		s.kind, s.rest = int(s.rest[0]), s.rest[1:]
	default:
		if text := s.take(quoted); text == "" {
			s.fail("a closing quote")
		} else {
			s.value = escape.ReplaceAllStringFunc(text[1:len(text)-1], unescape)
		}
	}
}

func unescape(sequence string) string {
	if code, err := strconv.ParseUint(sequence[1:], 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.IndexByte("abfnrtv", sequence[1]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return sequence[1:]
}

func (s *scanner) fail(expected string) {
	if s.err == nil {
		s.err = fmt.Errorf("line %d: expected %s", s.line, expected)
	}
	s.rest, s.kind, s.value = "", endToken, ""
}

func (s *scanner) expect(punctuation byte) {
	if s.kind != int(punctuation) {
		s.fail(strconv.QuoteRune(rune(punctuation)))
	}
	s.next()
}

func (s *scanner) text(what string) string {
	if s.kind != textToken {
		s.fail(what)
	}
	value := s.value
	s.next()
	return value
}
