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

// patience bounds every wait. Only a failing test uses it up.
const patience = 60 * time.Second

// A world is some brokers that share a znode tree in memory.
type world struct {
	t        *testing.T
	tree     znode.Store
	dir      string
	settings []string
	brokers  map[int]*server.Server
	addrs    map[int]string
}

func newWorld(t *testing.T, settings ...string) *world {
	return &world{t: t, tree: memstore.New(), dir: t.TempDir(), settings: settings, brokers: map[int]*server.Server{}, addrs: map[int]string{}}
}

func startWorld(t *testing.T, brokers int, settings ...string) *world {
	w := newWorld(t, settings...)
	for id := range brokers {
		w.start(id)
	}
	return w
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddr(t *testing.T) string {
	addr, err := testenv.FreeAddr()
	must(t, err)
	return addr
}

func (w *world) dataDir(id int) string { return filepath.Join(w.dir, fmt.Sprint("data", id)) }

// start returns once every broker knows of the new one.
func (w *world) start(id int, more ...string) {
	w.t.Helper()
	if w.addrs[id] == "" {
		w.addrs[id] = freeAddr(w.t)
	}
	settings := map[string]string{
		"broker.id": fmt.Sprint(id), "listeners": "PLAINTEXT://" + w.addrs[id], "log.dirs": w.dataDir(id),
		// Never dialled: the tree in the context takes its place.
		"zookeeper.connect":                w.addrs[id],
		"offsets.topic.num.partitions":     "3",
		"offsets.topic.replication.factor": "1",
		"group.initial.rebalance.delay.ms": "0",
		"auto.leader.rebalance.enable":     "false",
	}
	for _, pair := range slices.Concat(w.settings, more) {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	broker, err := server.Environment{Store: w.tree}.Start(w.t.Context(), server.Options{Settings: settings, Logger: slog.New(slog.DiscardHandler)})
	must(w.t, err)
	w.t.Cleanup(func() { broker.Close() })
	w.brokers[id] = broker
	for other := range w.brokers {
		w.await(func() error {
			return runProgram("klamm", "", "log-dirs", "--bootstrap-server", w.addrs[other], "--describe", "--broker-list", fmt.Sprint(id)).expect(0)
		})
	}
}

func (w *world) stop(id int) {
	must(w.t, w.brokers[id].Shutdown(w.t.Context()))
	delete(w.brokers, id)
}

func (w *world) await(check func() error) {
	w.t.Helper()
	var err error
	clientcmd.Await(w.t.Context(), patience, func(context.Context) bool { err = check(); return err == nil })
	must(w.t, err)
}

// restoredCluster holds what Apache Kafka wrote.
const restoredCluster = "../../../logstore/testdata/cluster"

// restore gives broker 0 that cluster's data and znodes.
func (w *world) restore() {
	must(w.t, os.CopyFS(w.dataDir(0), os.DirFS(filepath.Join(restoredCluster, "data"))))
	var nodes []struct {
		Path, Data string
		Ephemeral  bool
	}
	readJSON(w.t, filepath.Join(restoredCluster, "znodes.json"), &nodes)
	session, err := w.tree.Connect(w.t.Context())
	must(w.t, err)
	defer session.Close()
	for _, node := range nodes {
		if !node.Ephemeral {
			_, err := session.Multi(w.t.Context(), znode.Create(node.Path, []byte(node.Data)))
			must(w.t, err)
		}
	}
}

func readJSON[T any](t *testing.T, path string, into *T) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, into))
}

func (w *world) file(name, content string) string {
	path := filepath.Join(w.dir, name)
	must(w.t, os.WriteFile(path, []byte(content), 0o600))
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

// expectRefusal checks for one line of error, with the phrase.
func (r result) expectRefusal(phrase string) error {
	var faults []string
	for line := range strings.Lines(r.stderr) {
		if !strings.HasPrefix(line, "klamm: warning: ") {
			faults = append(faults, line)
		}
	}
	if r.exit != 1 || len(faults) != 1 || !strings.HasPrefix(faults[0], "klamm: ") || !strings.Contains(faults[0], phrase) {
		return fmt.Errorf("want one line of error with %q from %s", phrase, r)
	}
	return nil
}

// feed runs "klamm LINE" against broker 0.
func (w *world) feed(stdin, line string) result {
	return runProgram("klamm", stdin, append(words(line), "--bootstrap-server", w.addrs[0])...)
}

func (w *world) run(line string) result { return w.feed("", line) }

// ok returns the output of a command that must succeed and print the phrases.
func (w *world) ok(line string, phrases ...string) string {
	w.t.Helper()
	r := w.run(line)
	must(w.t, r.expect(0, phrases...))
	return r.stdout
}

func (w *world) refused(line, phrase string) {
	w.t.Helper()
	if err := w.run(line).expectRefusal(phrase); err != nil {
		w.t.Error(err)
	}
}

// prints checks a command's whole output.
func (w *world) prints(line, want string) {
	w.t.Helper()
	if got := w.ok(line); got != want {
		w.t.Errorf("%s printed\n%s\nwant\n%s", line, got, want)
	}
}

func (w *world) produce(flags, lines string) {
	w.t.Helper()
	must(w.t, w.feed(lines, "console-producer "+flags).expect(0))
}

// background starts a command, and returns a function that waits for its end.
func (w *world) background(line string) func() result {
	done := make(chan result, 1)
	args := append(words(line), "--bootstrap-server", w.addrs[0])
	go func() { done <- runProgram("klamm", "", args...) }()
	return func() result { return <-done }
}
