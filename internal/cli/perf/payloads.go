package perf

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

// payloads are the records' values. Nothing writes to one after it is returned.
type payloads struct {
	maxSize int
	value   func(record int64) []byte
}

func monotonicPayloads(records int64) payloads {
	return payloads{len(strconv.FormatInt(records-1, 10)), func(record int64) []byte { return strconv.AppendInt(nil, record, 10) }}
}

// randomPoolBytes is far larger than a compressor's window, so values cut from the
// pool compress like new random ones, at no cost for each record.
const randomPoolBytes = 16 << 20

func randomPayloads(size int, records int64) payloads {
	distinct := max(min(records, int64(randomPoolBytes/max(size, 1))), 1)
	// Allocated on first use, because the size may still be rejected.
	pool := sync.OnceValue(func() []byte {
		pool := make([]byte, int(distinct)*size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(pool) // it cannot fail
		for i, random := range pool {
			pool[i] = 'A' + random%26
		}
		return pool
	})
	return payloads{size, func(record int64) []byte { return pool()[int(record%distinct)*size:][:size] }}
}

func readPayloads(out *clientcmd.Output, path, delimiter string) (payloads, error) {
	between, err := regexp.Compile(delimiter)
	if err != nil {
		return payloads{}, fmt.Errorf("--payload-delimiter must be a regular expression: %w", err)
	}
	text, err := clientcmd.ReadFile(path)
	if err != nil {
		return payloads{}, err
	}
	var values [][]byte
	var longest, kept int
	for i, value := range between.Split(string(text), -1) {
		values, longest = append(values, []byte(value)), max(longest, len(value))
		if value != "" {
			kept = i + 1
		}
	}
	// As in Java, empty values count unless they are at the end.
	if values = values[:kept]; kept == 0 {
		return payloads{}, fmt.Errorf("%s holds no payload; put one on each line", clientcmd.Printable(path))
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	out.Printf("Reading payloads from: %s\nNumber of messages read: %d\n", clientcmd.Printable(path), len(values))
	random := rand.New(rand.NewPCG(0, 0))
	return payloads{longest, func(int64) []byte { return values[random.IntN(len(values))] }}, nil
}
