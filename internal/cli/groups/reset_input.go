package groups

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// A csvOffset is a row of a --from-file.
type csvOffset struct {
	line      clientcmd.FileLine
	group     string // empty for the one group that was named
	partition topic.Partition
	offset    int64
}

// readOffsets reads rows of group,topic,partition,offset. For one group, the
// first column may be left out.
func readOffsets(path string, oneGroup bool) ([]csvOffset, error) {
	data, err := clientcmd.ReadText(path)
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(data))
	reader.FieldsPerRecord, reader.TrimLeadingSpace = -1, true
	// Spreadsheets in many countries save with semicolons, or tabs.
	if !bytes.ContainsRune(data, ',') {
		reader.Comma = ';'
		if !bytes.ContainsRune(data, ';') {
			reader.Comma, reader.TrimLeadingSpace = '\t', false
		}
	}
	var rows []csvOffset
	for {
		fields, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		}
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, clientcmd.FileLine{Path: path, Number: syntax.Line}.Errorf("this is not valid CSV: %w", syntax.Err)
		}
		if err != nil {
			return nil, err
		}
		for len(fields) > 0 && strings.TrimSpace(fields[len(fields)-1]) == "" {
			fields = fields[:len(fields)-1]
		}
		if len(fields) == 0 {
			continue
		}
		line, _ := reader.FieldPos(0)
		row, err := parseRow(clientcmd.FileLine{Path: path, Number: line}, fields, oneGroup)
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
}

func parseRow(line clientcmd.FileLine, fields []string, oneGroup bool) (csvOffset, error) {
	row := csvOffset{line: line}
	switch {
	case len(fields) == 4:
		row.group, fields = parseGroupCell(fields[0]), fields[1:]
	case !oneGroup:
		return row, line.Errorf("for several groups, each row must be group,topic,partition,offset")
	case len(fields) != 3:
		return row, line.Errorf("each row must be topic,partition,offset")
	}
	index, indexErr := strconv.ParseUint(strings.TrimSpace(fields[1]), 10, 31)
	offset, offsetErr := strconv.ParseUint(strings.TrimSpace(fields[2]), 10, 63)
	if indexErr != nil || offsetErr != nil {
		return row, line.Errorf("the partition %q and the offset %q must be plain numbers from 0, and the file has no heading", fields[1], fields[2])
	}
	row.partition, row.offset = topic.Partition{Topic: strings.TrimSpace(fields[0]), Index: int32(index)}, int64(offset)
	return row, nil
}

// formatGroupCell quotes a name that holds terminal escapes, or that a spreadsheet
// would run as a formula. Any client can name a group.
func formatGroupCell(group string) string {
	if clientcmd.Printable(group) != group || strings.IndexAny(strings.TrimSpace(group), `=+-@"`) == 0 {
		return strconv.Quote(group)
	}
	return group
}

// parseGroupCell undoes formatGroupCell.
func parseGroupCell(cell string) string {
	if group, err := strconv.Unquote(cell); err == nil && cell[0] == '"' {
		return group
	}
	return cell
}

func csvOffsetsOf(group string, rows []csvOffset, cluster *clientcmd.Cluster) (offsets, error) {
	listed := offsets{}
	for _, row := range rows {
		if row.group != "" && row.group != group {
			continue
		}
		if _, err := cluster.Partition(row.partition); err != nil {
			return nil, row.line.Errorf("%w", err)
		}
		if earlier, repeated := listed[row.partition]; repeated && earlier != row.offset {
			return nil, row.line.Errorf("%s already has the offset %d; remove one of the two", row.partition, earlier)
		}
		listed[row.partition] = row.offset
	}
	return listed, nil
}

func parseDateTime(text string) (time.Time, error) {
	for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
		// Go reads a fraction after the seconds although the layout has none.
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("--to-datetime %q must be like 2025-01-31T08:00:00.000, optionally with a zone such as +01:00", text)
}

var isoDuration = regexp.MustCompile(`^(?i)P(?:(\d{1,5})D)?(?:T(?:(\d{1,6})H)?(?:(\d{1,8})M)?(?:(\d{1,9}(?:\.\d+)?)S)?)?$`)

// parseDuration reads ISO 8601's days, hours, minutes and seconds.
func parseDuration(text string) (time.Duration, error) {
	const longest = 200 * 365 * 24 * time.Hour // before 1970, and within a Duration
	parts := isoDuration.FindStringSubmatch(text)
	if parts == nil || strings.Join(parts[1:], "") == "" {
		return 0, fmt.Errorf("--by-duration %q must be like P1DT2H30M, for a day, two hours and thirty minutes", text)
	}
	var total float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.ParseFloat(parts[i+1], 64)
		total += n * float64(unit)
	}
	return time.Duration(min(total, float64(longest))), nil
}
