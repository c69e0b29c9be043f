package bench

import (
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"html"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

var update = flag.Bool("update", false, "redraw docs/performance.svg from the tables in docs/performance.md")

const (
	figuresPath = "../../docs/performance.md"
	chartPath   = "../../docs/performance.svg"
)

// A bar is a table's row. Its target is 0 if it has none.
type bar struct {
	group, label  string
	times, target float64
}

// readBars returns the rows that have a ratio, from the tables whose last column
// is "Times better". The heading above a table names its group.
func readBars(markdown string) ([]bar, error) {
	var bars []bar
	var heading string
	var titles []string
	fenced := false
	for line := range strings.Lines(markdown) {
		line = strings.TrimSpace(line)
		fenced = fenced != strings.HasPrefix(line, "```")
		switch cells := cellsOf(line); {
		case fenced:
		case strings.HasPrefix(line, "#"):
			heading, titles = plain(strings.TrimLeft(line, "#")), nil
		case cells == nil:
			titles = nil
		case titles == nil:
			titles = cells
		case titles[len(titles)-1] != "Times better", strings.Trim(line, "|-: ") == "":
		case len(cells) != len(titles):
			return nil, fmt.Errorf("the row %s needs %d cells", line, len(titles))
		case cells[len(cells)-1] != "":
			next, err := barOf(heading, titles, cells)
			if err != nil {
				return nil, err
			}
			bars = append(bars, next)
		}
	}
	if len(bars) == 0 {
		return nil, errors.New(`no table has figures under "Times better"`)
	}
	return bars, nil
}

func cellsOf(line string) []string {
	if !strings.HasPrefix(line, "|") {
		return nil
	}
	line = strings.TrimSuffix(strings.ReplaceAll(line[1:], `\|`, "\x00"), "|")
	var cells []string
	for cell := range strings.SplitSeq(line, "|") {
		cells = append(cells, plain(strings.ReplaceAll(cell, "\x00", "|")))
	}
	return cells
}

func plain(markdown string) string {
	return strings.TrimSpace(strings.NewReplacer("`", "", "**", "").Replace(markdown))
}

var leadingNumber = regexp.MustCompile(`^\d+(,\d{3})*(\.\d+)?`)

// numberIn returns the number that a cell starts with, or 0.
func numberIn(cell string) float64 {
	number, _ := strconv.ParseFloat(strings.ReplaceAll(leadingNumber.FindString(cell), ",", ""), 64)
	return number
}

func barOf(group string, titles, cells []string) (bar, error) {
	b := bar{group: group, label: cells[0], times: numberIn(cells[len(cells)-1])}
	if b.times == 0 {
		return b, fmt.Errorf("the ratio of %q is %q, not a number above 0", b.label, cells[len(cells)-1])
	}
	if i := slices.Index(titles, "Unit"); i >= 0 && cells[i] != "" {
		b.label += " (" + cells[i] + ")"
	}
	if i := slices.Index(titles, "Target"); i >= 0 {
		b.target = numberIn(cells[i])
	}
	return b, nil
}

// The chart has a background of its own, as a page's theme need not be the browser's.
const chartStyle = `text{font:12px system-ui,Helvetica,Arial,sans-serif;fill:#1f2328}
.page{fill:#fff}.head{font-weight:600}.end{text-anchor:end}.tick{text-anchor:middle;fill:#59636e}
.grid{stroke:#d8dee4}.mark{stroke:#1f2328}.target{stroke-width:2}.win{fill:#54a3f5}.loss{fill:#e8873a}
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.tick{fill:#9198a1}.grid{stroke:#30363d}.mark{stroke:#e6edf3}.win{fill:#2f72d0}.loss{fill:#c4651a}}`

// In pixels.
const (
	rowHeight, barHeight = 17, 11
	margin, plotWidth    = 12, 380
	valueWidth           = 48
	letterWidth          = 6.6 // a generous mean, as the reader's font is not known
)

// ticksAround returns the steps of 1, 2 and 5 that span the bars, their targets and 1.
func ticksAround(bars []bar) []float64 {
	least, most := 1.0, 2.0
	for _, b := range bars {
		least, most = min(least, b.times), max(most, b.times, b.target)
		if b.target > 0 {
			least = min(least, b.target)
		}
	}
	var ticks []float64
	for power := int(math.Floor(math.Log10(least))); ; power++ {
		for _, step := range []float64{1, 2, 5} {
			tick := step * math.Pow10(power)
			if tick <= least {
				ticks = nil
			}
			if ticks = append(ticks, tick); tick >= most {
				return ticks
			}
		}
	}
}

func drawChart(bars []bar) string {
	letters := 0
	for _, b := range bars {
		letters = max(letters, utf8.RuneCountInString(b.label), utf8.RuneCountInString(b.group))
	}
	ticks := ticksAround(bars)
	labelsEnd := margin + int(float64(letters)*letterWidth)
	left := labelsEnd + valueWidth + margin
	x := func(times float64) int {
		return left + int(math.Round(plotWidth*math.Log(times/ticks[0])/math.Log(ticks[len(ticks)-1]/ticks[0])))
	}

	var grid, rows strings.Builder
	text := func(class string, x, y int, words string) {
		fmt.Fprintf(&rows, `<text class="%s" x="%d" y="%d">%s</text>`+"\n", class, x, y, html.EscapeString(words))
	}
	upright := func(to io.Writer, class string, x, top, bottom int) {
		fmt.Fprintf(to, `<path class="%s" d="M%d %dV%d"/>`+"\n", class, x, top, bottom)
	}
	const title = "Times better than Kafka, on a log scale"
	y := margin + rowHeight
	text("head", margin, y, title)
	if slices.ContainsFunc(bars, func(b bar) bool { return b.target > 0 }) {
		upright(&rows, "mark target", left+plotWidth-48, y-barHeight, y+3)
		text("label", left+plotWidth-42, y, "target")
	}
	for i, b := range bars {
		if i == 0 || b.group != bars[i-1].group {
			y += rowHeight + margin
			text("head", margin, y, b.group)
			for _, tick := range ticks {
				text("tick", x(tick), y, figure(tick))
			}
		}
		y += rowHeight
		top, bottom := y-rowHeight+4, y+4
		for _, tick := range ticks {
			upright(&grid, "grid", x(tick), top, bottom)
		}
		text("label", margin, y, b.label)
		text("end", labelsEnd+valueWidth, y, strconv.FormatFloat(b.times, 'f', 1, 64)+"×")
		class, from, to := "win", x(1), x(b.times)
		if b.times < 1 {
			class, from, to = "loss", to, from
		}
		fmt.Fprintf(&rows, `<rect class="%s" x="%d" y="%d" width="%d" height="%d"/>`+"\n", class, from, top+3, to-from, barHeight)
		upright(&rows, "mark", x(1), top, bottom)
		if b.target > 0 {
			upright(&rows, "mark target", x(b.target), top+2, bottom-2)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<!-- Drawn from performance.md by: go test ./itest/bench -run Chart -update -->
<title>%[3]s</title>
<style>%[4]s</style>
<rect class="page" width="%[1]d" height="%[2]d" rx="6"/>
%[5]s%[6]s</svg>
`, left+plotWidth+2*margin, y+margin+4, title, chartStyle, &grid, &rows)
}

func TestTheChartShowsTheDocumentedFigures(t *testing.T) {
	markdown, err := os.ReadFile(figuresPath)
	harness.Must(t, err)
	bars, err := readBars(string(markdown))
	harness.Must(t, err)
	want := drawChart(bars)
	if *update {
		harness.Must(t, os.WriteFile(chartPath, []byte(want), 0o644))
	}
	if got, err := os.ReadFile(chartPath); err != nil || string(got) != want {
		t.Error("docs/performance.svg is out of date; run: go test ./itest/bench -run Chart -update")
	}
}

func TestTheChartTakesRatiosAndTargetsFromTheTables(t *testing.T) {
	bars, err := readBars("## One & <all>\n```sh\n# a comment\n```\n" + `
| Work | Unit | Target | Times better |
|---|---|--:|---|
| a \| **b** <c> | MB/s | 2.5 | 1,200.5 |
| Kafka wins | s | level | 0.5 |
| Klamm alone | s | | |

| Other | Seconds |
|---|---|
| left out | 3 |
`)
	harness.Must(t, err)
	want := []bar{{"One & <all>", "a | b <c> (MB/s)", 1200.5, 2.5}, {"One & <all>", "Kafka wins (s)", 0.5, 0}}
	if diff := cmp.Diff(want, bars, cmp.AllowUnexported(bar{})); diff != "" {
		t.Fatal(diff)
	}
	var chart struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Class string `xml:"class,attr"`
		} `xml:"rect"`
	}
	harness.Must(t, xml.Unmarshal([]byte(drawChart(bars)), &chart))
	for _, text := range []string{want[0].group, want[0].label, "1200.5×", "target", "0.5", "2000"} {
		if !slices.Contains(chart.Texts, text) {
			t.Errorf("the chart lacks %q among %q", text, chart.Texts)
		}
	}
	harness.Equal(t, "the shapes", fmt.Sprint(chart.Rects), "[{page} {win} {loss}]")

	for _, rows := range []string{"", "| a | fast |", "| a | 0.0 |", "| a | 1 | 2 |"} {
		if _, err := readBars("| Work | Times better |\n|---|---|\n" + rows); err == nil {
			t.Errorf("a table with the rows %q was accepted", rows)
		}
	}
}
