package protocol

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the table in docs/compatibility.md")

const (
	manualPath   = "../docs/compatibility.md"
	manualMarker = "<!-- The rest is written by: go test ./protocol -run Manual -update -->\n"
)

func TestManualListsTheAPIs(t *testing.T) {
	manual, err := os.ReadFile(manualPath)
	if err != nil {
		t.Fatal(err)
	}
	prose, table, found := strings.Cut(string(manual), manualMarker)
	if !found {
		t.Fatalf("%s lacks the line %s", manualPath, manualMarker)
	}
	want := apiTable(t)
	if *update {
		if err := os.WriteFile(manualPath, []byte(prose+manualMarker+want), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	if diff := cmp.Diff(want, table); diff != "" {
		t.Errorf("the manual is out of date; run this test with -update (-want +got):\n%s", diff)
	}
}

// apiTable has a row for each API that Kafka advertises, under Kafka's name for it.
func apiTable(t *testing.T) string {
	kafka, err := os.ReadFile("testdata/api-versions.txt")
	if err != nil {
		t.Fatal(err)
	}
	ours := make(map[string]string)
	for _, v := range Versions() {
		ours[fmt.Sprint(v.ApiKey)] = strconv.Itoa(int(v.MinVersion))
		if v.MaxVersion > v.MinVersion {
			ours[fmt.Sprint(v.ApiKey)] += fmt.Sprint("-", v.MaxVersion)
		}
	}

	var table strings.Builder
	table.WriteString("\n| Key | API | Kafka 3.9 | Klamm |\n|---|---|---|---|\n")
	for _, m := range regexp.MustCompile(`(\w+)\((\d+)\): (\d+(?: to \d+)?)`).FindAllStringSubmatch(string(kafka), -1) {
		name, key, theirs := m[1], m[2], strings.Replace(m[3], " to ", "-", 1)
		served, ok := ours[key]
		if !ok {
			served = "none"
		}
		delete(ours, key)
		fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", key, name, theirs, served)
	}
	if len(ours) > 0 {
		t.Fatalf("the table has no rows for keys that Kafka lacks: %v", ours)
	}
	return table.String()
}
