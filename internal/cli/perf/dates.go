package perf

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// A dateFormat prints times as Java's SimpleDateFormat does in US English.
type dateFormat []func(time.Time) string

func (f dateFormat) format(t time.Time) string {
	var text strings.Builder
	for _, part := range f {
		text.WriteString(part(t))
	}
	return text.String()
}

func parseDateFormat(pattern string) (dateFormat, error) {
	var format dateFormat
	quoted := false
	for pattern != "" {
		first, width := pattern[0], 1
		literal := pattern[:1]
		part := func(time.Time) string { return literal }
		switch {
		case strings.HasPrefix(pattern, "''"):
			width = 2
		case first == '\'':
			quoted, literal = !quoted, ""
		case !quoted && ('a' <= first && first <= 'z' || 'A' <= first && first <= 'Z'):
			width = len(pattern) - len(strings.TrimLeft(pattern, literal))
			if part = dateField(first, width); part == nil {
				return nil, fmt.Errorf("has %s, which is not a supported field; put text in single quotes", pattern[:width])
			}
		}
		format, pattern = append(format, part), pattern[width:]
	}
	if quoted {
		return nil, errors.New("has a quote that is not closed")
	}
	return format, nil
}

// endOfWeek decides a week's number and year: weeks start on Sunday, and the
// first is the one with January 1.
func endOfWeek(t time.Time) time.Time { return t.AddDate(0, 0, int(time.Saturday-t.Weekday())) }

var numericFields = map[byte]func(time.Time) int{
	'y': time.Time.Year, 'D': time.Time.YearDay, 'd': time.Time.Day, 'H': time.Time.Hour, 'm': time.Time.Minute, 's': time.Time.Second,
	'M': func(t time.Time) int { return int(t.Month()) },
	'L': func(t time.Time) int { return int(t.Month()) },
	'Y': func(t time.Time) int { return endOfWeek(t).Year() },
	'w': func(t time.Time) int { return (endOfWeek(t).YearDay() + 6) / 7 },
	'W': func(t time.Time) int { return (t.Day() + int(time.Saturday-t.Weekday()) + 6) / 7 },
	'F': func(t time.Time) int { return (t.Day() + 6) / 7 },
	'u': func(t time.Time) int { return (int(t.Weekday())+6)%7 + 1 },
	'k': func(t time.Time) int { return (t.Hour()+23)%24 + 1 },
	'K': func(t time.Time) int { return t.Hour() % 12 },
	'h': func(t time.Time) int { return (t.Hour()+11)%12 + 1 },
	'S': func(t time.Time) int { return t.Nanosecond() / 1e6 },
}

// textFields has Go's layout for a letter that is written 1, 2, 3, and 4 or more times.
var textFields = map[byte][4]string{
	'G': {"AD", "AD", "AD", "AD"},
	'M': {2: "Jan", 3: "January"},
	'L': {2: "Jan", 3: "January"},
	'E': {"Mon", "Mon", "Mon", "Monday"},
	'a': {"PM", "PM", "PM", "PM"},
	'z': {"MST", "MST", "MST"},
	'Z': {"-0700", "-0700", "-0700", "-0700"},
	'X': {"Z07", "Z0700", "Z07:00"},
}

// dateField returns nil for a field that it does not know.
func dateField(letter byte, width int) func(time.Time) string {
	if layout := textFields[letter][min(width, 4)-1]; layout != "" {
		return func(t time.Time) string { return t.Format(layout) }
	}
	number := numericFields[letter]
	switch {
	case number == nil:
		return nil
	case width == 2 && (letter == 'y' || letter == 'Y'):
		return func(t time.Time) string { return fmt.Sprintf("%02d", number(t)%100) }
	}
	return func(t time.Time) string { return fmt.Sprintf("%0*d", width, number(t)) }
}
