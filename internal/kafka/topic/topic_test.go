package topic

import (
	"strings"
	"testing"
)

func TestValidateNameNamesTheCause(t *testing.T) {
	for name, cause := range map[string]string{
		"":                       "empty",
		".":                      `"."`,
		"..":                     `".."`,
		"a/b":                    `'/'`,
		"grüße":                  `'ü'`,
		"line\nbreak":            `'\n'`,
		strings.Repeat("x", 250): "limit is 249",
	} {
		if err := ValidateName(name); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("ValidateName(%q) = %v, want an error that mentions %s", name, err, cause)
		}
	}
	for _, name := range []string{"a", "...", "my.dotted-topic_1", strings.Repeat("x", 249)} {
		if err := ValidateName(name); err != nil {
			t.Errorf("ValidateName(%q) = %v", name, err)
		}
	}
}

func TestIDRoundTrip(t *testing.T) {
	for range 500 {
		id := NewID()
		parsed, err := ParseID(id.String())
		if err != nil || parsed != id || id.IsZero() || strings.HasPrefix(id.String(), "-") {
			t.Fatalf("id %s parsed as %s, %v", id, parsed, err)
		}
	}
	if id, err := ParseID("tooShort"); err == nil {
		t.Errorf("a short id parsed as %s", id)
	}
}
