package bench

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// unit is what a row counts, and says which way is better.
type unit string

const (
	perSecond     unit = "/s"
	megabytesPerS unit = "MB/s"
	cpuPerGB      unit = "CPU-s/GB"
	cpuSeconds    unit = "CPU-s, until at rest"
	cpuPerRound   unit = "CPU-s"
	cores         unit = "cores"
	megabytes     unit = "MB"
	count         unit = ""
	seconds       unit = "s"
	milliseconds  unit = "ms"
)

type row struct {
	scenario, workload string
	unit               unit
}

type table struct {
	rows    []row
	samples map[row]map[harness.Kind][]float64
}

type recorder func(workload string, u unit, value float64)

func (t *table) recorder(scenario string, kind harness.Kind) recorder {
	return func(workload string, u unit, value float64) {
		r := row{scenario, workload, u}
		if t.samples == nil {
			t.samples = make(map[row]map[harness.Kind][]float64)
		}
		if t.samples[r] == nil {
			t.rows, t.samples[r] = append(t.rows, r), make(map[harness.Kind][]float64)
		}
		t.samples[r][kind] = append(t.samples[r][kind], value)
	}
}

func (t *table) print(out io.Writer) {
	var scenario string
	for _, r := range t.rows {
		if r.scenario != scenario {
			scenario = r.scenario
			fmt.Fprintf(out, "\n| %s | Unit | Klamm | Kafka | Bare server | Target | Times better |\n|---|---|---|---|---|---|---|\n", scenario)
		}
		of := t.samples[r]
		kafka, release := betterKafka(of, r.unit)
		var ratio string
		if len(of[harness.Klamm]) > 0 && len(kafka) > 0 {
			ratio = strconv.FormatFloat(r.unit.timesBetter(of[harness.Klamm], kafka), 'f', 1, 64)
		}
		fmt.Fprintf(out, "| %s | %s | %s | %s | %s | %s | %s |\n", r.workload, r.unit, cell(of[harness.Klamm]), cell(kafka)+release, cell(of[bare]), targets[r], ratio)
	}
}

// timesBetter compares the medians.
func (u unit) timesBetter(samples, than []float64) float64 {
	if u == perSecond || u == megabytesPerS {
		return median(samples) / median(than)
	}
	return median(than) / median(samples)
}

// betterKafka returns the samples of the release that did better, and its name if 4.2 was measured.
func betterKafka(of map[harness.Kind][]float64, u unit) (samples []float64, release string) {
	switch older, newer := of[harness.Kafka], of[kafka4]; {
	case len(newer) == 0:
		return older, ""
	case len(older) == 0 || u.timesBetter(newer, older) > 1:
		return newer, " [4.2]"
	default:
		return older, " [3.9]"
	}
}

// printShares prints the rates of Klamm that have their target as a share of another rate.
func (t *table) printShares(out io.Writer) {
	small := t.samples[row{"one-broker", smallRequests.name, perSecond}]
	onFew, onMany := t.samples[row{"acks-all", durableWrites.name, perSecond}], t.samples[row{"acks-all", spreadWrites.name, perSecond}]
	fmt.Fprint(out, "\n| Small requests | As a share of | Target | Share |\n|---|---|---|---|\n")
	share := func(names string, part, whole []float64) {
		if len(part) > 0 && len(whole) > 0 {
			fmt.Fprintf(out, "| %s | %s | %.0f%% |\n", names, shareTarget, 100*median(part)/median(whole))
		}
	}
	share("One broker, acks=1 | The bare server", small[harness.Klamm], small[bare])
	share("One broker, acks=all, 600 partitions | The same on 6", onMany[harness.Klamm], onFew[harness.Klamm])
	share("The bare server, acks=all, 600 partitions | The same on 6", onMany[bare], onFew[bare])
}

// printColumns prints a table that has only Klamm in it. Each column after the
// first is followed by its ratio to the first.
func (t *table) printColumns(out io.Writer, first harness.Kind, others ...harness.Kind) {
	var scenario string
	for _, r := range t.rows {
		if r.scenario != scenario {
			scenario = r.scenario
			fmt.Fprintf(out, "\n| %s | Unit | %s |", scenario, first)
			for _, column := range others {
				fmt.Fprintf(out, " %s | Ratio |", column)
			}
			fmt.Fprintf(out, "\n|%s\n", strings.Repeat("---|", 3+2*len(others)))
		}
		of := t.samples[r]
		fmt.Fprintf(out, "| %s | %s | %s |", r.workload, r.unit, cell(of[first]))
		for _, column := range others {
			var ratio string
			if len(of[first]) > 0 && len(of[column]) > 0 {
				ratio = figure(median(of[column]) / median(of[first]))
			}
			fmt.Fprintf(out, " %s | %s |", cell(of[column]), ratio)
		}
		fmt.Fprintln(out)
	}
}

// cell gives the median, and the range if there is more than one sample.
func cell(samples []float64) string {
	switch len(samples) {
	case 0:
		return ""
	case 1:
		return figure(samples[0])
	}
	return fmt.Sprintf("%s (%s–%s)", figure(median(samples)), figure(slices.Min(samples)), figure(slices.Max(samples)))
}

// figure rounds to three significant digits.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func median(samples []float64) float64 { return quantile(samples, 0.5) }

func quantile(samples []float64, q float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)))]
}

func TestTheRatioIsAboveOneWhenKlammIsBetter(t *testing.T) {
	var results table
	klamm, kafka := results.recorder("scene", harness.Klamm), results.recorder("scene", harness.Kafka)
	for _, rate := range []float64{31234, 10000, 20000} {
		klamm("produce", perSecond, rate)
	}
	kafka("produce", perSecond, 5000)
	klamm("start", seconds, 2)
	kafka("start", seconds, 1)
	for _, u := range []unit{perSecond, seconds} {
		klamm("both", u, 6)
		kafka("both", u, 2)
		results.recorder("scene", kafka4)("both", u, 3)
	}

	var out strings.Builder
	results.print(&out)
	for _, want := range []string{
		"| both | /s | 6 | 3 [4.2] |  |  | 2.0 |", "| both | s | 6 | 2 [3.9] |  |  | 0.3 |",
		"| produce | /s | 20000 (10000–31200) | 5000 |  |  | 4.0 |", "| start | s | 2 | 1 |  |  | 0.5 |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the table lacks %q:\n%s", want, &out)
		}
	}
}
