package status

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// count returns "1 topic" or "12,000 topics".
func count[N int | int64](n N, noun string) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	if n != 1 {
		noun += "s"
	}
	return digits + " " + noun
}

// formatBrokers returns "broker 1" or "brokers 1, 2".
func formatBrokers(ids []int32) string {
	if len(ids) == 1 {
		return "broker " + formatIDs(ids)
	}
	return "brokers " + formatIDs(ids)
}

func formatIDs(ids []int32) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = fmt.Sprint(id)
	}
	return strings.Join(texts, ", ")
}

// formatDuration rounds to seconds. A negative duration, which clock skew can cause, is 0s.
func formatDuration(d time.Duration) string { return max(d, 0).Round(time.Second).String() }
