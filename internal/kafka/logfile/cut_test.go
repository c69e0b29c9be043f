package logfile

import "testing"

func TestCutFileNames(t *testing.T) {
	for name, want := range map[string]CutFile{
		"from-0-committed-to-9-epoch--1.log.cut-17": {Committed: 10, Time: 17, Copying: true, Epoch: -1},
		"from-0.log.cut-7":                          {Time: 7},
		"from-92-committed-to-92.log.cut-17":        {First: 92, Committed: 1, Time: 17},
	} {
		if got, ok := ParseCutFile(name); !ok || got != want || want.String() != name {
			t.Errorf("%s is read as %+v, and %+v is named %s", name, got, want, want)
		}
		if _, ok := ParseSegmentFile(name); ok {
			t.Errorf("%s is taken for a segment", name)
		}
	}
	if got, ok := ParseCutFile("00000000000000000092.log.cut-17"); !ok || got != (CutFile{First: 92, Time: 17}) {
		t.Errorf("an earlier release's name is read as %+v", got)
	}
	for _, name := range []string{"from-1.log", "from-1.log.cut-", "from-1.log.cut-2.tmp", "from-99999999999999999999.log.cut-2"} {
		if _, ok := ParseCutFile(name); ok {
			t.Errorf("%s is taken for a cut file", name)
		}
	}
}
