package reassign

import (
	"strings"
	"testing"
	"time"
)

func TestTheProgressBarIsRedrawnOnATerminalAndRateLimitedElsewhere(t *testing.T) {
	lines := []string{
		"[--------------------]   0%  0 B of 4.0 MiB  0/2 partitions",
		"[#####---------------]  25%  1.0 MiB of 4.0 MiB  0/2 partitions  15s left",
		"[##########----------]  50%  2.0 MiB of 4.0 MiB  1/2 partitions  waiting for broker 3",
		"[####################] 100%  4.0 MiB of 4.0 MiB  2/2 partitions",
	}
	for terminal, want := range map[bool]string{
		true:  "\r" + strings.Join(lines, "\x1b[K\r") + "\x1b[K\n",
		false: lines[0] + "\n" + lines[2] + "\n" + lines[3] + "\n",
	} {
		var out strings.Builder
		bar, now := progressBar{out: &out, terminal: terminal}, time.Now()
		for _, p := range []progress{{pending: 2}, {copied: 1 << 20, pending: 2}, {copied: 2 << 20, pending: 1, down: []int32{3}}, {copied: 4 << 20}} {
			p.total, p.inPlan = 4<<20, 2
			bar.draw(p, now)
			now = now.Add(5 * time.Second)
		}
		bar.end()
		if out.String() != want {
			t.Errorf("terminal %t: got\n%q\nwant\n%q", terminal, &out, want)
		}
	}
}
