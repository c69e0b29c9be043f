package clients

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// A goMember is a consumer in this process.
type goMember struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	read []string
}

// startMember runs consume, which hands over each value, and leaves the group when ctx ends.
func startMember(t *testing.T, consume func(ctx context.Context, got func(value []byte)) error) member {
	ctx, stop := context.WithCancel(t.Context())
	m := &goMember{stop: stop}
	m.running.Go(func() {
		if err := consume(ctx, m.add); err != nil {
			t.Errorf("a consumer failed: %v", err)
		}
	})
	t.Cleanup(m.leave)
	return m
}

func (m *goMember) add(value []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read = append(m.read, string(value))
}

func (m *goMember) values() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.read)
}

func (m *goMember) leave() {
	m.stop()
	m.running.Wait()
}

// A processMember is a program that prints each value as an answer, and leaves
// the group on SIGTERM.
type processMember struct {
	t       *testing.T
	process *testenv.Process
}

func spawnMember(t *testing.T, cmd *exec.Cmd) member {
	return &processMember{t: t, process: harness.Spawn(t, "a consumer", cmd)}
}

func (m *processMember) values() []string { return resultsIn(m.process.Output()) }

func (m *processMember) leave() {
	m.t.Helper()
	m.process.Terminate()
	if !m.process.Wait(harness.Timeout) {
		m.t.Fatalf("a consumer is still running %v after SIGTERM", harness.Timeout)
	}
	harness.Equal(m.t, "a consumer's exit status", m.process.ExitCode(), 0)
}

// resultPrefix sets a program's answers apart from what its library logs.
const resultPrefix = "> "

func resultsIn(output string) []string {
	var results []string
	for line := range strings.Lines(output) {
		line, whole := strings.CutSuffix(line, "\n")
		if result, ok := strings.CutPrefix(line, resultPrefix); ok && whole {
			results = append(results, result)
		}
	}
	return results
}
