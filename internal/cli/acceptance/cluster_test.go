package acceptance

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/cli"
	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/server"
)

// waitTimeout bounds every wait. Only a failing test uses it up.
const waitTimeout = 60 * time.Second

// A testCluster is some brokers that share a znode tree in memory.
type testCluster struct {
	t        *testing.T
	store    znode.Store
	dir      string
	settings []string
	brokers  map[int]*server.Server
	addrs    map[int]string
}

func newCluster(t *testing.T, settings ...string) *testCluster {
	return &testCluster{t: t, store: memstore.New(), dir: t.TempDir(), settings: settings, brokers: map[int]*server.Server{}, addrs: map[int]string{}}
}

func startCluster(t *testing.T, brokers int, settings ...string) *testCluster {
	tc := newCluster(t, settings...)
	for id := range brokers {
		tc.start(id)
	}
	return tc
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (tc *testCluster) dataDir(id int) string { return filepath.Join(tc.dir, fmt.Sprint("data", id)) }

// start returns once every broker knows of the new one.
func (tc *testCluster) start(id int, more ...string) {
	tc.t.Helper()
	if tc.addrs[id] == "" {
		tc.addrs[id] = testenv.FreeAddr(tc.t)
	}
	settings := map[string]string{
		"broker.id": fmt.Sprint(id), "listeners": "PLAINTEXT://" + tc.addrs[id], "log.dirs": tc.dataDir(id),
		// Never dialled: the store in memory takes its place.
		"zookeeper.connect":                tc.addrs[id],
		"offsets.topic.num.partitions":     "3",
		"offsets.topic.replication.factor": "1",
		"group.initial.rebalance.delay.ms": "0",
		"auto.leader.rebalance.enable":     "false",
	}
	for _, pair := range slices.Concat(tc.settings, more) {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	broker, err := server.Environment{Store: tc.store}.Start(tc.t.Context(), server.Options{Settings: settings, Logger: slog.New(slog.DiscardHandler)})
	must(tc.t, err)
	tc.t.Cleanup(func() { broker.Close() })
	tc.brokers[id] = broker
	for other := range tc.brokers {
		tc.await(func() error {
			return runProgram("klamm", "", "log-dirs", "--bootstrap-server", tc.addrs[other], "--describe", "--broker-list", fmt.Sprint(id)).expect(0)
		})
	}
}

func (tc *testCluster) stop(id int) {
	must(tc.t, tc.brokers[id].Shutdown(tc.t.Context()))
	delete(tc.brokers, id)
}

func (tc *testCluster) await(check func() error) {
	tc.t.Helper()
	var err error
	clientcmd.Await(tc.t.Context(), waitTimeout, func(context.Context) bool { err = check(); return err == nil })
	must(tc.t, err)
}

// restoredCluster holds what Apache Kafka wrote.
const restoredCluster = "../../../logstore/testdata/cluster"

// restore gives broker 0 that cluster's data and znodes.
func (tc *testCluster) restore() {
	must(tc.t, os.CopyFS(tc.dataDir(0), os.DirFS(filepath.Join(restoredCluster, "data"))))
	var nodes []struct {
		Path, Data string
		Ephemeral  bool
	}
	readJSON(tc.t, filepath.Join(restoredCluster, "znodes.json"), &nodes)
	session, err := tc.store.Connect(tc.t.Context())
	must(tc.t, err)
	defer session.Close()
	for _, node := range nodes {
		if !node.Ephemeral {
			_, err := session.Multi(tc.t.Context(), znode.Create(node.Path, []byte(node.Data)))
			must(tc.t, err)
		}
	}
}

func readJSON[T any](t *testing.T, path string, into *T) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, into))
}

func (tc *testCluster) file(name, content string) string {
	path := filepath.Join(tc.dir, name)
	must(tc.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// A result is how a command ended.
type result struct {
	command, stdout, stderr string
	exit                    int
}

func (r result) String() string {
	return fmt.Sprintf("%s\nexit %d\nstdout: %s\nstderr: %s", r.command, r.exit, r.stdout, r.stderr)
}

func runProgram(program, stdin string, args ...string) result {
	var stdout, stderr strings.Builder
	line := append([]string{program}, args...)
	exit := cli.Main(line, cli.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr})
	return result{strings.Join(line, " "), stdout.String(), stderr.String(), exit}
}

// words splits a command line at spaces outside single quotes.
func words(line string) []string {
	var all []string
	for i, part := range strings.Split(line, "'") {
		if i%2 == 1 {
			all = append(all, part)
		} else {
			all = append(all, strings.Fields(part)...)
		}
	}
	return all
}

// expect checks the exit code, and that the output, on either stream, has each phrase.
func (r result) expect(exit int, phrases ...string) error {
	if r.exit != exit {
		return fmt.Errorf("want exit %d from %s", exit, r)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.stdout+r.stderr, phrase) {
			return fmt.Errorf("want %q from %s", phrase, r)
		}
	}
	return nil
}

// expectError checks for one line of error, with the phrase.
func (r result) expectError(phrase string) error {
	var errorLines []string
	for line := range strings.Lines(r.stderr) {
		if !strings.HasPrefix(line, "klamm: warning: ") {
			errorLines = append(errorLines, line)
		}
	}
	if r.exit != 1 || len(errorLines) != 1 || !strings.HasPrefix(errorLines[0], "klamm: ") || !strings.Contains(errorLines[0], phrase) {
		return fmt.Errorf("want one line of error with %q from %s", phrase, r)
	}
	return nil
}

// runWithInput runs "klamm LINE" against broker 0.
func (tc *testCluster) runWithInput(stdin, line string) result {
	return runProgram("klamm", stdin, append(words(line), "--bootstrap-server", tc.addrs[0])...)
}

func (tc *testCluster) run(line string) result { return tc.runWithInput("", line) }

// ok returns the output of a command that must succeed and print the phrases.
func (tc *testCluster) ok(line string, phrases ...string) string {
	tc.t.Helper()
	r := tc.run(line)
	must(tc.t, r.expect(0, phrases...))
	return r.stdout
}

func (tc *testCluster) fails(line, phrase string) {
	tc.t.Helper()
	if err := tc.run(line).expectError(phrase); err != nil {
		tc.t.Error(err)
	}
}

// prints checks a command's whole output.
func (tc *testCluster) prints(line, want string) {
	tc.t.Helper()
	if got := tc.ok(line); got != want {
		tc.t.Errorf("%s printed\n%s\nwant\n%s", line, got, want)
	}
}

func (tc *testCluster) produce(flags, lines string) {
	tc.t.Helper()
	must(tc.t, tc.runWithInput(lines, "console-producer "+flags).expect(0))
}

// background starts a command, and returns a function that waits for its end.
func (tc *testCluster) background(line string) func() result {
	done := make(chan result, 1)
	args := append(words(line), "--bootstrap-server", tc.addrs[0])
	go func() { done <- runProgram("klamm", "", args...) }()
	return func() result { return <-done }
}
