package properties

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestParse(t *testing.T) {
	for name, tc := range map[string]struct {
		input string
		want  []Entry
	}{
		"separators":                      {"a=1\nb:2\nc 3\nd \t= \f4\ne==5", []Entry{{"a", "1", 1, false}, {"b", "2", 2, false}, {"c", "3", 3, false}, {"d", "4", 4, false}, {"e", "=5", 5, false}}},
		"comments and blanks":             {"# x\n\n  ! y \\\na=1 # not a comment", []Entry{{"a", "1 # not a comment", 4, false}}},
		"every line ending":               {"a=1\r\nb=2\rc=3\n", []Entry{{"a", "1", 1, false}, {"b", "2", 2, false}, {"c", "3", 3, false}}},
		"CRLF continuation":               {"a=x,\\\r\n   y\r\nb=2", []Entry{{"a", "x,y", 1, false}, {"b", "2", 3, false}}},
		"continuation in a key":           {"lo\\\n  g\\\n =1", []Entry{{"log", "1", 1, false}}},
		"continued hash":                  {"a=1\\\n#2", []Entry{{"a", "1#2", 1, false}}},
		"escaped backslash":               {`a=c:\\` + "\nb=2", []Entry{{"a", `c:\`, 1, false}, {"b", "2", 2, false}}},
		"final backslash":                 {`a=1\`, []Entry{{"a", "1", 1, false}}},
		"escapes":                         {`a\ b\=\:=\t\n\r\f\q\u00e9`, []Entry{{"a b=:", "\t\n\r\fqé", 1, false}}},
		"surrogate pair":                  {`a=\ud83d\ude00`, []Entry{{"a", "😀", 1, false}}},
		"Latin-1":                         {"a=\xe9", []Entry{{"a", "é", 1, true}}},
		"UTF-8 without a mark is Latin-1": {"a=é", []Entry{{"a", "Ã©", 1, true}}},
		"a UTF-8 mark changes nothing":    {"\ufeff# \xe9\na=é\\u00e9", []Entry{{"a", "Ã©é", 2, true}}},
		"UTF-16 LE":                       {"\xff\xfea\x00=\x00\xac\x20\r\x00\n\x00b\x00", []Entry{{"a", "€", 1, true}, {"b", "", 2, false}}},
		"UTF-16 BE":                       {"\xfe\xff\x00a\x00=\xd8\x3d\xde\x00", []Entry{{"a", "😀", 1, true}}},
		"empty key, empty value":          {"=1\nb", []Entry{{"", "1", 1, false}, {"b", "", 2, false}}},
		"repeated key":                    {"a=1\na=2", []Entry{{"a", "1", 1, false}, {"a", "2", 2, false}}},
		"trailing spaces":                 {"a=1  \n", []Entry{{"a", "1  ", 1, false}}},
		"byte order mark":                 {"\ufeff# x\na=1", []Entry{{"a", "1", 2, false}}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Parse([]byte(tc.input))
			if diff := cmp.Diff(tc.want, got); err != nil || diff != "" {
				t.Errorf("error %v; (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestErrorsNameTheLineButNotTheValue(t *testing.T) {
	for input, want := range map[string]string{
		"a=1\nlog.dirs=C:\\users\\secret":  `line 2: the value of "log.dirs": \u must be followed by four hexadecimal digits`,
		"\n\nsecret\\u12":                  `line 3: \u must be`,
		"\xff\xfe\n\x00a\x00=\x00\x00\xd8": "line 2: the file has a UTF-16 byte order mark",
		"\xff\xfea\x00=\x00\x3d\xd8":       "line 1: the file has a UTF-16 byte order mark",
		"a\x00=\x001\x00":                  "line 1: the file has a NUL byte",
	} {
		_, err := Parse([]byte(input))
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%q): got %v, want %s", input, err, want)
		}
	}
}

func TestAgreesWithJava(t *testing.T) {
	data, err := os.ReadFile("testdata/java.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var tc struct {
			Input string
			Want  map[string]string
		}
		if err := json.Unmarshal(line, &tc); err != nil {
			t.Fatal(err)
		}
		var latin1 []byte
		for _, r := range tc.Input {
			latin1 = append(latin1, byte(r))
		}
		var got map[string]string
		if entries, err := Parse(latin1); err == nil {
			got = map[string]string{}
			for _, e := range entries {
				got[e.Key] = e.Value
			}
		}
		if !cmp.Equal(tc.Want, got) {
			t.Errorf("Parse(%q) = %q, but Java reads %q", latin1, got, tc.Want)
		}
	}
}

// FuzzParse checks that any input is refused with a line, or gives entries
// that survive being written out and read again.
func FuzzParse(f *testing.F) {
	f.Add([]byte("\ufeff# c\r\na b\\\r\n  c\n\\u0041:\\ud83d\\ude00\\"))
	f.Add([]byte("a=\\u12"))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := Parse(data)
		if err != nil {
			if syntax, ok := errors.AsType[*SyntaxError](err); !ok || syntax.Line < 1 {
				t.Fatalf("error without a line: %v", err)
			}
			return
		}
		var written strings.Builder
		line := 1
		for _, e := range entries {
			if e.Line < line {
				t.Fatalf("entry on line %d, but line %d was already read", e.Line, line-1)
			}
			written.WriteString(strings.Repeat("\n", e.Line-line) + escapeAll(e.Key) + "=" + escapeAll(e.Value) + "\n")
			line = e.Line + 1
		}
		again, err := Parse([]byte(written.String()))
		if diff := cmp.Diff(entries, again, cmpopts.IgnoreFields(Entry{}, "NonASCII")); err != nil || diff != "" {
			t.Fatalf("error %v; (-first +second):\n%s", err, diff)
		}
	})
}

func escapeAll(text string) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		fmt.Fprintf(&escaped, `\u%04x`, unit)
	}
	return escaped.String()
}
