package config

import (
	"fmt"
	"slices"
	"strings"
)

// suggestBrokerSetting returns a clause that names what was probably meant, or
// nothing.
func suggestBrokerSetting(name string) string {
	if s, ok := topicTable.byName[name]; ok && s.inherits != nil {
		return fmt.Sprintf("; it is a topic setting, whose default is %s", s.inherits[0])
	}
	switch name {
	case "port", "host.name":
		return "; use listeners"
	case "advertised.port", "advertised.host.name":
		return "; use advertised.listeners"
	}
	return brokerTable.suggest(name)
}

// suggestTopicSetting is suggestBrokerSetting for topics.
func suggestTopicSetting(name string) string {
	for _, s := range topicTable.rows {
		if slices.Contains(s.inherits, name) {
			return fmt.Sprintf("; it is a broker setting, and a topic's is %s", s.name)
		}
	}
	return topicTable.suggest(name)
}

// longestName bounds the work that one unknown name can cause.
const longestName = 80

func (t *table) suggest(name string) string {
	if len(name) > longestName {
		return ""
	}
	name = strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name))
	best, limit := "", len(name)/3+1
	for _, s := range t.rows {
		if gap := len(s.name) - len(name); gap > limit || -gap > limit {
			continue
		}
		// Among equals, the same length points to swapped letters.
		if d := editDistance(name, s.name); d < limit || d == limit && (best == "" || len(s.name) == len(name)) {
			best, limit = s.name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %s?", best)
}

// editDistance counts the bytes to insert, delete or replace.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
