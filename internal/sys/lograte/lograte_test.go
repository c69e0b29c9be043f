package lograte

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodIsCutShortAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		logger := Limit(slog.New(slog.NewTextHandler(&out, nil)))
		for range burstLines + 7 {
			logger.With("client", "a").Warn("flood")
		}
		time.Sleep(time.Second)
		logger.Warn("later")
		if got := out.String(); strings.Count(got, "flood") != burstLines || !strings.HasSuffix(got, "msg=later suppressed=7\n") {
			t.Errorf("the log has %d lines, and ends in %q", strings.Count(got, "\n"), got[len(got)-60:])
		}
	})
}
