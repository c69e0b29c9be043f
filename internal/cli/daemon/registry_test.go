package daemon

import (
	"encoding/json"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// registerSelf lists the test's own process, in a registry of its own.
func registerSelf(t *testing.T) (Broker, *Entry) {
	t.Setenv("TMPDIR", t.TempDir())
	self := Broker{Pid: os.Getpid(), Installation: "/opt/klamm/bin", ID: 3}
	entry, err := createEntry(self)
	must(t, err)
	t.Cleanup(func() { entry.file.Close() })
	return self, entry
}

func wantRunning(t *testing.T, installation string, count int) []Broker {
	t.Helper()
	brokers, err := Running(installation)
	must(t, err)
	if len(brokers) != count {
		t.Fatalf("found %v, want %d", brokers, count)
	}
	return brokers
}

func TestAPidThatMayMeanAnotherProcessIsNotListed(t *testing.T) {
	self, entry := registerSelf(t)
	wantRunning(t, self.Installation, 1)
	wantRunning(t, "/elsewhere", 0)

	self.Namespace = "a container's"
	must(t, json.NewEncoder(entry.file).Encode(self))
	wantRunning(t, self.Installation, 0)

	entry.SetBrokerID(self.ID)
	wantRunning(t, self.Installation, 1)
	must(t, entry.file.Close()) // as in a crash
	wantRunning(t, self.Installation, 0)
}

func TestStopGivesUpOnABrokerThatDoesNotEnd(t *testing.T) {
	self, _ := registerSelf(t)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	defer signal.Stop(signals)

	err := wantRunning(t, self.Installation, 1)[0].Stop(t.Context(), 20*time.Millisecond)
	<-signals
	if err == nil || !strings.Contains(err.Error(), "is still running") {
		t.Errorf("got %v", err)
	}
}
