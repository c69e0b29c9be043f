package ibp

import "testing"

func FuzzParse(f *testing.F) {
	f.Add("3.9")
	f.Add("2.8-IV1")
	f.Fuzz(func(t *testing.T, text string) {
		if version, err := Parse(text); err == nil {
			if again, err := Parse(version.String()); err != nil || again != version {
				t.Errorf("%q is %v, then %v, %v", text, version, again, err)
			}
		}
	})
}
