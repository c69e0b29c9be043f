package soak

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	pollInterval = 100 * time.Millisecond
	// metadataTimeout is how long a broker has to say who the controller is.
	metadataTimeout = 500 * time.Millisecond
)

// A machine is a broker under a service manager.
type machine struct {
	*harness.Broker
	round *round
	// busy is held by whoever signals or starts its process.
	busy sync.Mutex
	// processes are its processes. round.mu guards them.
	processes []*testenv.Process
}

func (m *machine) start() {
	m.Launch(m.Command())
	m.round.mu.Lock()
	defer m.round.mu.Unlock()
	m.processes = append(m.processes, m.Process())
}

// supervise starts brokers again that gave up on starting.
func (r *round) supervise(ctx context.Context) {
	for wake.After(ctx, 5*pollInterval) {
		for _, m := range r.machines {
			if m.busy.TryLock() {
				m.restartIfExited()
				m.busy.Unlock()
			}
		}
	}
}

func (m *machine) restartIfExited() {
	if !m.Process().Exited() {
		return
	}
	if m.gaveUpStarting() {
		m.round.checker.Logf("%v gave up on starting, and is started again", m)
	} else {
		m.round.checker.Failf("%v exited by itself, with status %d", m, m.Process().ExitCode())
	}
	m.start()
}

// gaveUpStarting reports whether the process ended for a reason that faults can
// give it. Each election in ZooKeeper prolongs a dead broker's session.
func (m *machine) gaveUpStarting() bool {
	return slices.ContainsFunc([]string{"ZooKeeper stopped answering", "has stayed alive for", "stopped by a signal while starting"},
		func(reason string) bool { return harness.HasLine(m.Output(), "klamm: ", reason) })
}

// stop is a controlled shutdown, which must end whatever else is going on.
func (m *machine) stop() {
	process := m.Process()
	hadBegun := strings.Contains(m.Output(), `"msg"`) // until then, SIGTERM may be as good as SIGKILL
	m.Terminate()
	switch {
	case !process.Wait(harness.Timeout):
		m.round.checker.Failf("%v is still running %v after SIGTERM", m, harness.Timeout)
		process.Quit()
		process.Wait(harness.Timeout / 10)
		m.Kill()
	case process.ExitCode() != 0 && hadBegun && !m.gaveUpStarting():
		m.round.checker.Failf("%v exited with status %d after SIGTERM", m, process.ExitCode())
	}
}

// controller returns the broker that this one takes for the controller, or nil.
func (m *machine) controller() *machine {
	conn, err := harness.Dial(m.Addr)
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(metadataTimeout)) // the exchange fails if this does
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	resp, err := harness.Exchange(conn, req)
	if err != nil || resp.(*kmsg.MetadataResponse).ControllerID < 0 {
		return nil
	}
	return m.round.machines[resp.(*kmsg.MetadataResponse).ControllerID]
}
