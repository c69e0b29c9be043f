package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheStateChangeLogHasEveryTransitionAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "state-change.log")
	output, err := os.Create(filepath.Join(dir, "server.log"))
	must(t, err)
	defer output.Close()
	opts := testOptions(t, "klamm.state.change.log="+path)
	opts.Logger, opts.LogOutput = nil, output
	s := startBroker(t, opts)
	connect(t, s).createTopic("orders", 1)
	must(t, s.Close())

	changes, err := os.ReadFile(path)
	must(t, err)
	main, err := os.ReadFile(output.Name())
	must(t, err)
	for _, transition := range []string{"from=NewPartition to=OnlinePartition", "from=NewReplica to=OnlineReplica", `msg="new role"`} {
		equal(t, transition+" in the state-change log", strings.Contains(string(changes), transition), true)
		equal(t, transition+" in the main log", strings.Contains(string(main), transition), false)
	}
	equal(t, "the main log has the notable changes", strings.Contains(string(main), "creating a topic"), true)
	equal(t, "lines marked as state changes", strings.Count(string(changes), "log=state-change"), strings.Count(string(changes), "\n"))

	_, err = Start(t.Context(), with(opts, "klamm.state.change.log="+dir))
	equal(t, "a bad path is refused by its setting's name", err != nil && strings.Contains(err.Error(), "klamm.state.change.log"), true)
}
