package soak

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/checker"
)

// An event is a line of a round's history.
type event struct {
	at   time.Duration
	text string
}

// logs returns what all the brokers' processes have printed.
func (r *round) logs() []event {
	r.mu.Lock()
	defer r.mu.Unlock()
	var events []event
	for _, m := range r.machines {
		var at time.Duration // a line without a time follows the one before
		for _, life := range m.processes {
			for line := range strings.Lines(life.Output()) {
				if when, text, ok := parseLog(line); ok {
					at, line = when.Sub(r.start), text
				}
				events = append(events, event{at, fmt.Sprintf("    %v: %s", m, strings.TrimSpace(line))})
			}
		}
	}
	return events
}

func parseLog(line string) (when time.Time, text string, ok bool) {
	var head struct {
		Time       time.Time
		Level, Msg string
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(line), &head) != nil || json.Unmarshal([]byte(line), &fields) != nil {
		return when, "", false
	}
	words := []string{head.Level, head.Msg}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if key != "time" && key != "level" && key != "msg" {
			words = append(words, key+"="+string(fields[key]))
		}
	}
	return head.Time, strings.Join(words, " "), true
}

// readLogs counts the effects of the faults, and fails if a broker has logged a loss of
// committed records.
func (r *round) readLogs() checker.Counts {
	effects := checker.Counts{}
	for _, e := range r.logs() {
		if strings.Contains(e.text, checker.DataLossLog) {
			r.checker.Failf("committed records were dropped:%s", e.text)
		}
		for words, effect := range map[string]string{
			"INFO started":                      "starts of a broker",
			"klamm: ":                           "starts that were given up",
			"the ZooKeeper session has expired": "sessions that expired under a live broker",
			"reconnected to ZooKeeper":          "sessions that outlived their connection",
			"elected controller":                "elections of a controller",
			"dropped uncommitted records":       "replicas that dropped uncommitted records",
			"in-sync replicas changed":          "changes of in-sync replicas by a leader",
		} {
			if strings.Contains(e.text, words) {
				effects[effect]++
			}
		}
	}
	return effects
}

// report prints the checker's history and the brokers' logs, merged by time.
func (r *round) report() {
	if !r.t.Failed() && !*printHistory {
		return
	}
	var events []event
	var at time.Duration
	for line := range strings.Lines(r.checker.History()) {
		stamp, text, _ := strings.Cut(line, "s ")
		if seconds, err := strconv.ParseFloat(strings.TrimSpace(stamp), 64); err == nil {
			at, line = time.Duration(seconds*float64(time.Second)), text
		}
		events = append(events, event{at, strings.TrimSpace(line)})
	}
	events = append(events, r.logs()...)
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	var history strings.Builder
	for _, e := range events {
		fmt.Fprintf(&history, "\n%8.3fs %s", e.at.Seconds(), e.text)
	}
	r.t.Logf("run it again with -faults.seed=%d; its history:%s", r.seed, &history)
}
