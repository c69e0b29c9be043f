package bench

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/itest/internal/harness"
	"github.com/klamm-mq/klamm/server"
)

// BenchmarkLocks prints the mutex profile of three brokers in this process. It
// runs far more threads than there are cores, so that the holder of any lock is
// often off its core, and whoever shares that lock has to wait.
func BenchmarkLocks(b *testing.B) {
	const threads, topics = 32, 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
	c := newCluster(b, harness.Klamm, 3)
	var leaders []string
	for _, broker := range c.Brokers {
		startInProcess(b, broker)
		leaders = append(leaders, broker.Addr)
	}
	var loads []load
	for i := range topics {
		l := load{workload: []workload{smallRequests, mediumBatches, largeBatches, lz4Batches}[i%4], topic: fmt.Sprint("locks", i), acks: harness.AcksAll, leaders: leaders}
		harness.Await(b, "a topic", func() error {
			return c.Brokers[0].CreateTopic(harness.NewTopic{Name: l.topic, Assignment: roundRobinAssignment(c, partitions)})
		})
		harness.Await(b, "its leaders", func() error {
			_, _, err := l.run(time.Minute, l.connections*inFlight*l.bytes())
			return err
		})
		loads = append(loads, l)
	}

	defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(1))
	var clients errgroup.Group
	for _, l := range loads {
		clients.Go(func() error {
			_, _, err := l.run(3**roundTime, roundBytes/topics)
			return err
		})
		for partition := range int32(partitions) {
			clients.Go(func() error { return readToEnd(leaders[int(partition)%len(leaders)], l.topic, partition) })
		}
	}
	harness.Must(b, clients.Wait())
	printContention()
}

func startInProcess(b *testing.B, broker *harness.Broker) {
	settings := make(map[string]string)
	for _, setting := range broker.Settings {
		key, value, _ := strings.Cut(setting, "=")
		settings[key] = value
	}
	running, err := server.Start(b.Context(), server.Options{Settings: settings, Logger: slog.New(slog.DiscardHandler)})
	harness.Must(b, err)
	b.Cleanup(func() { running.Close() })
}

// readToEnd reads a partition until nothing has come for a second.
func readToEnd(addr, topic string, partition int32) error {
	conn, err := harness.Dial(addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	buf := make([]byte, 2<<20)
	for offset := int64(0); ; {
		bytes, next, err := fetch(conn, fetchRequest(topic, partition, offset, time.Second), buf)
		if offset = next; err != nil || bytes == 0 {
			return err
		}
	}
}

// printContention adds the profile up by the function that held the lock.
func printContention() {
	size, _ := runtime.MutexProfile(nil)
	samples := make([]runtime.BlockProfileRecord, 2*size)
	size, _ = runtime.MutexProfile(samples)
	var total int64
	delay, waits := make(map[string]int64), make(map[string]int64)
	for _, sample := range samples[:size] {
		holder := holderOf(sample.Stack())
		total, delay[holder], waits[holder] = total+sample.Cycles, delay[holder]+sample.Cycles, waits[holder]+sample.Count
	}
	fmt.Print("\n| Holder | Waits | Share of the waiting |\n|---|---|---|\n")
	for _, holder := range slices.SortedFunc(maps.Keys(delay), func(a, b string) int { return cmp.Compare(delay[b], delay[a]) }) {
		fmt.Printf("| %s | %d | %.1f%% |\n", holder, waits[holder], 100*float64(delay[holder])/float64(total))
	}
}

func holderOf(stack []uintptr) string {
	frames := runtime.CallersFrames(stack)
	frame, more := frames.Next()
	if strings.HasPrefix(frame.Function, "runtime.") {
		return "The Go runtime"
	}
	for more && (strings.Contains(frame.Function, "sync.") || strings.HasPrefix(frame.Function, "runtime.")) {
		frame, more = frames.Next()
	}
	return "`" + frame.Function[strings.LastIndex(frame.Function, "/")+1:] + "`"
}
