package perf

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// dateToken matches quoted text, a field of SimpleDateFormat, or a lone quote.
var dateToken = regexp.MustCompile(`'[^']*'+|y+|M+|d+|H+|m+|s+|S+|X+|Z+|[a-zA-Z']`)

// dateLayouts has Go's layout for each supported field. Go prints milliseconds
// only after a point, which formatDate removes.
var dateLayouts = map[string]string{
	"yyyy": "2006", "yy": "06", "MM": "01", "dd": "02", "HH": "15", "mm": "04", "ss": "05", "SSS": ".000", "Z": "-0700", "XXX": "Z07:00",
}

// formatDate formats a time for --date-format. The error depends only on the pattern.
func formatDate(pattern string, t time.Time) (text string, err error) {
	text = dateToken.ReplaceAllStringFunc(pattern, func(token string) string {
		if layout, ok := dateLayouts[token]; ok {
			return strings.TrimPrefix(t.Format(layout), ".")
		}
		if token == "''" || strings.Count(token, "'") != 2 {
			err = cmp.Or(err, fmt.Errorf("has %s, which is not supported; use yyyy, yy, MM, dd, HH, mm, ss, SSS, Z, XXX and 'quoted text'", token))
		}
		return strings.Trim(token, "'")
	})
	return text, err
}
