package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

var (
	kindsFlag   = flag.String("contenders", "klamm,kafka,kafka4,bare", "who is measured")
	rounds      = flag.Int("rounds", 7, "measurements of each row; slow rows get at most 3")
	roundTime   = flag.Duration("round", 2*time.Second, "the length of a round, unless it writes 1.5 GB sooner")
	warmUpTime  = flag.Duration("warm-up", 40*time.Second, "the least time that each of Kafka's brokers gets to compile its hot paths")
	javaWait    = flag.Duration("fetch-wait", 500*time.Millisecond, "the Java consumer's fetch.max.wait.ms")
	reservedGiB = flag.Int("reserve", 6, "GiB of free memory that a hypervisor is kept from taking back")
)

func slowRounds() int { return min(*rounds, 3) }

func TestMain(m *testing.M) {
	if addr := os.Getenv(bareAddrVariable); addr != "" {
		fmt.Fprintln(os.Stderr, serveBare(addr))
		os.Exit(1)
	}
	harness.Main(m)
}

// BenchmarkBesideKafka prints the comparison table. Except with real clients, one kind
// of broker runs at a time, so that none is slowed by another's idle work.
func BenchmarkBesideKafka(b *testing.B) {
	var chosen []harness.Kind
	for name := range strings.SplitSeq(*kindsFlag, ",") {
		chosen = append(chosen, harness.Kind(name))
	}
	results, meter := new(table), meterSteal(b)
	for _, scenario := range []struct {
		name string
		run  func(*testing.B, harness.Kind, recorder)
	}{
		{"one-broker", oneBroker},
		{"acks-all", acksAll},
		{"reading", reading},
		{"three-brokers", threeBrokers},
		{"many-partitions", manyPartitions},
	} {
		for _, kind := range chosen {
			if kind == bare && (scenario.name == "three-brokers" || scenario.name == "many-partitions") {
				continue
			}
			b.Run(scenario.name+"/"+string(kind), func(b *testing.B) {
				reserveMemory(b)
				scenario.run(b, kind, results.recorder(scenario.name, kind))
			})
		}
	}
	b.Run("clients", func(b *testing.B) {
		reserveMemory(b)
		realClients(b, slices.DeleteFunc(chosen, func(kind harness.Kind) bool { return kind == bare }), results)
	})
	results.print(os.Stdout)
	results.printShares(os.Stdout)
	meter.print(b, os.Stdout)
}
