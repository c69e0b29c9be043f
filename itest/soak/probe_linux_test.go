package soak

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// resourceUsage is what a broker's process uses.
type resourceUsage struct{ goroutines, descriptors, heapBytes int }

func (h resourceUsage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors and %d KiB of heap", h.goroutines, h.descriptors, h.heapBytes>>10)
}

// checkGrowth returns an error that names what has grown by more than the tolerance.
func (h resourceUsage) checkGrowth(before resourceUsage) error {
	check := func(what string, grown, tolerance int) error {
		if grown > tolerance {
			return fmt.Errorf("it has %d more %s", grown, what)
		}
		return nil
	}
	return errors.Join(
		check("goroutines", h.goroutines-before.goroutines, tolerance.goroutines),
		check("descriptors", h.descriptors-before.descriptors, tolerance.descriptors),
		check("bytes of heap", h.heapBytes-before.heapBytes, tolerance.heapBytes))
}

const (
	// gcPercent keeps the collector's goal above its floor of 4 MiB × GOGC/100,
	// where the goal tells the live heap.
	gcPercent = 25
	// collections let pools empty, and give several readings to take the least of.
	collections = 8
)

// A probe reads one broker's metrics, and its descriptors in /proc.
type probe struct {
	broker *harness.Broker
	url    string
	client *http.Client
}

// launchWithProbe starts a broker without the race detector, whose pools drop at random.
func launchWithProbe(t *testing.T, b *harness.Broker) probe {
	addr := testenv.FreeAddr(t)
	b.Set("klamm.http.listener=" + addr)
	cmd := b.Command()
	cmd.Path = harness.PlainBinary(t)
	cmd.Env = append(cmd.Environ(), fmt.Sprint("GOGC=", gcPercent))
	b.Launch(cmd)
	client := &http.Client{Timeout: harness.Timeout, Transport: &http.Transport{DisableCompression: true}}
	t.Cleanup(client.CloseIdleConnections)
	return probe{b, "http://" + addr, client}
}

// read returns the least that the broker holds over several collections. The
// garbage of its own requests brings those about.
func (pr probe) read() (resourceUsage, error) {
	least := resourceUsage{math.MaxInt, math.MaxInt, math.MaxInt}
	first := -1
	for start := time.Now(); time.Since(start) < harness.Timeout; {
		values, err := pr.scrape()
		open, openErr := pr.descriptors()
		if err := errors.Join(err, openErr); err != nil {
			return least, err
		}
		least.goroutines = min(least.goroutines, values["go_goroutines"])
		least.descriptors = min(least.descriptors, len(open))
		least.heapBytes = min(least.heapBytes, values["go_memstats_next_gc_bytes"]*100/(100+gcPercent))
		if least.goroutines == 0 || values["go_memstats_next_gc_bytes"] <= 4<<20*gcPercent/100 {
			return least, fmt.Errorf("the metrics tell nothing: %v", least)
		}
		if done := values["go_gc_duration_seconds_count"]; first < 0 {
			first = done
		} else if done >= first+collections {
			return least, nil
		}
		// A collection that a scrape brings about finds the scrape alive.
		for range 100 {
			if _, err := pr.get("/livez"); err != nil {
				return least, err
			}
		}
	}
	return least, errors.New("the broker does not collect its garbage")
}

// permanentFile matches the path of a file that exists in a log that outlives the churn.
var permanentFile = regexp.MustCompile(`/(permanent|__\w+)-\d+/\d+\.[a-z]+$`)

// descriptors lists what the broker has open. It leaves out one descriptor for each
// permanent file, since segments roll and are opened on first use.
func (pr probe) descriptors() (open []string, err error) {
	dir := fmt.Sprintf("/proc/%d/fd/", pr.broker.Pid())
	entries, err := os.ReadDir(dir)
	seen := map[string]bool{}
	for _, entry := range entries {
		target, err := os.Readlink(dir + entry.Name())
		if err == nil && (seen[target] || !permanentFile.MatchString(target)) {
			open = append(open, strings.TrimPrefix(target, pr.broker.Dir))
		}
		seen[target] = true
	}
	return open, err
}

func (pr probe) scrape() (map[string]int, error) {
	text, err := pr.get("/metrics")
	values := map[string]int{}
	for line := range strings.Lines(text) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(number, 64); err == nil {
			values[name] = int(value)
		}
	}
	return values, err
}

func (pr probe) get(path string) (string, error) {
	resp, err := pr.client.Get(pr.url + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
