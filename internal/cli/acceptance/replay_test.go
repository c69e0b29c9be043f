package acceptance

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// An entry is one run of one of Kafka's tools.
type entry struct {
	Cluster, Command, Stdin, Stdout string
	Order, Exit                     int
	Files                           map[string]string
}

// A script says how to replay one cluster's entries, by their order. Unless it
// says otherwise, an entry that succeeded must print the same bytes.
type script struct {
	// before holds what happened between the commands.
	before map[int]func()
	// errors holds a phrase of our error message. Every entry that failed needs one.
	// For an entry that succeeded, it marks an error that Kafka's tool misses.
	errors map[int]string
	// normalize holds what to disregard in the output.
	normalize map[int]func(string) string
	// eventually lists entries that only read, and may come too early.
	eventually []int
	// rewrite changes an entry before it is replayed.
	rewrite map[int]func(*entry)
	// skipped gives reasons.
	skipped map[int]string
}

var (
	address    = regexp.MustCompile(`127\.0\.0\.1:23(29\d|39\d)`)
	randomIDs  = regexp.MustCompile(`TopicId: [\w-]{22}|console-consumer-[0-9a-f-]{36}`)
	someNumber = regexp.MustCompile(`\d+`)
	token      = regexp.MustCompile(`[^\s,{}\[\]]+`)
)

// anyOrder is for rows that Kafka prints in the order of a hash table.
func anyOrder(text string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n")), "\n")
}

// anyLayout is for items in such an order within a line, and for rows without line ends.
func anyLayout(text string) string {
	return strings.Join(slices.Sorted(slices.Values(token.FindAllString(text, -1))), " ")
}

// anyNumbers is for what depends on chance or on timing.
func anyNumbers(text string) string { return someNumber.ReplaceAllString(text, "N") }

// anyISROrder is for an ISR that Kafka takes from a set.
func anyISROrder(text string) string {
	return regexp.MustCompile(`Isr: [\d,]+`).ReplaceAllStringFunc(text, anyLayout)
}

func each(f func(string) string, orders ...int) map[int]func(string) string {
	m := make(map[int]func(string) string)
	for _, order := range orders {
		m[order] = f
	}
	return m
}

func entriesOf(t *testing.T, cluster string) []entry {
	files, err := filepath.Glob("testdata/kafka-*.json")
	must(t, err)
	var all []entry
	for _, file := range files {
		var some []entry
		readJSON(t, file, &some)
		all = append(all, slices.DeleteFunc(some, func(e entry) bool { return e.Cluster != cluster })...)
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.Order, b.Order) })
	return all
}

// replay runs the entries under the names of Kafka's scripts. addrs maps the
// transcripts' addresses to ours; any other stands for broker 0.
func (tc *testCluster) replay(cluster string, addrs map[string]string, s script) {
	translate := func(text string) string {
		return address.ReplaceAllStringFunc(text, func(old string) string { return cmp.Or(addrs[old], tc.addrs[0]) })
	}
	for _, e := range entriesOf(tc.t, cluster) {
		if act := s.before[e.Order]; act != nil {
			act()
		}
		if s.skipped[e.Order] != "" {
			continue
		}
		if change := s.rewrite[e.Order]; change != nil {
			change(&e)
		}
		args := words(translate(e.Command))
		for i, arg := range args {
			if content, ok := e.Files[arg]; ok {
				args[i] = tc.file(arg, content)
			}
		}
		e.Stdout = translate(e.Stdout)
		check := func() error {
			if err := tc.compare(e, runProgram(args[0], e.Stdin, args[1:]...), s); err != nil {
				return fmt.Errorf("entry %d: %w", e.Order, err)
			}
			return nil
		}
		if slices.Contains(s.eventually, e.Order) {
			tc.await(check)
		} else if err := check(); err != nil {
			tc.t.Error(err)
		}
	}
}

func (tc *testCluster) compare(e entry, got result, s script) error {
	phrase, wantsError := s.errors[e.Order]
	if wantsError {
		return got.expectError(phrase)
	}
	if e.Exit != 0 {
		return fmt.Errorf("the script lacks the expected error of %s", got)
	}
	if got.stdout != "" && !strings.HasSuffix(got.stdout, "\n") {
		return fmt.Errorf("the last line has no end: %s", got)
	}
	tidy := func(text string) string {
		text = regexp.MustCompile(regexp.QuoteMeta(tc.dir)+`/data\d`).ReplaceAllString(text, "/data")
		text = randomIDs.ReplaceAllString(text, "ID")
		if normalize := s.normalize[e.Order]; normalize != nil {
			return normalize(text)
		}
		return text
	}
	if got.exit != 0 || tidy(got.stdout) != tidy(e.Stdout) {
		return fmt.Errorf("%s\nKafka:  %s", got, e.Stdout)
	}
	return nil
}
