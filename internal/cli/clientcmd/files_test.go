package clientcmd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func readTextOf(t *testing.T, content string) (string, error) {
	path := filepath.Join(t.TempDir(), "offsets.csv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	text, err := ReadText(path)
	return string(text), err
}

func utf16Of(t *testing.T, order unicode.Endianness, text string) string {
	encoded, err := unicode.UTF16(order, unicode.IgnoreBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestReadTextAcceptsByteOrderMarksAndAnyLineEnds(t *testing.T) {
	// An exported znode may hold the replacement character.
	const want = "grüppe,orders,0,1\n😀\ufffd,orders,0,2\n"
	crlf := strings.ReplaceAll(want, "\n", "\r\n")
	for name, content := range map[string]string{
		"UTF-8":             want,
		"CRLF":              crlf,
		"CR":                strings.ReplaceAll(want, "\n", "\r"),
		"UTF-8 with BOM":    "\ufeff" + crlf,
		"UTF-16LE with BOM": utf16Of(t, unicode.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE with BOM": utf16Of(t, unicode.BigEndian, "\ufeff"+crlf),
	} {
		if got, err := readTextOf(t, content); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for _, content := range []string{"", "a", "a\ufffd"} {
		if got, err := readTextOf(t, content); got != content || err != nil {
			t.Errorf("%q: got %q, %v", content, got, err)
		}
	}
}

func TestReadTextRejectsInvalidTextAndNamesTheLine(t *testing.T) {
	for name, c := range map[string]struct{ content, line string }{
		"Latin-1":              {"a\r\ngr\xfcppe", "2"},
		"Latin-1 after a BOM":  {"\ufeffa\ngr\xfcppe", "2"},
		"UTF-16LE without BOM": {utf16Of(t, unicode.LittleEndian, "a\nb"), "1"},
		"UTF-16BE without BOM": {utf16Of(t, unicode.BigEndian, "a\nb"), "1"},
		"truncated UTF-16":     {"\xff\xfea\x00\n\x00b", "2"},
		"unpaired surrogate":   {"\xff\xfe\x3d\xd8a\x00", "1"},
		"UTF-32":               {"\xff\xfe\x00\x00a\x00\x00\x00", "1"},
	} {
		if got, err := readTextOf(t, c.content); err == nil || !strings.Contains(err.Error(), "offsets.csv line "+c.line+": this is not valid text") {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
