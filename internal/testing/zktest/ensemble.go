package zktest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// SyncLimit is ZooKeeper's syncLimit: how long a node waits for a silent peer.
const SyncLimit = 15 * Tick

// An Ensemble is three ZooKeeper nodes that elect a leader.
type Ensemble struct{ Nodes []*Node }

// A Node is one member of an Ensemble. Its Launch, Kill, Pause and Resume are
// for one goroutine at a time.
type Node struct {
	Addr string // for clients
	// Peers says where this node calls each node, by index, and where it listens
	// itself. A test may put proxies in place of the others before Start.
	Peers []PeerAddrs

	index  int
	server *Server
}

// PeerAddrs are the addresses at which a node serves the other nodes.
type PeerAddrs struct{ Quorum, Election string }

// NewEnsemble returns an ensemble that has not been started, and that ends with
// the test. It skips or fails the test as Start does.
func NewEnsemble(t testing.TB) *Ensemble {
	t.Helper()
	e := &Ensemble{}
	var peers []PeerAddrs
	for index := range 3 {
		server := newServer(t, Options{JavaOptions: []string{
			"-Xmx96m",
			// Without these a node that is cut off backs off for up to a minute.
			"-Dzookeeper.fastleader.maxNotificationInterval=1000", "-Dzookeeper.cnxTimeout=1000",
		}})
		t.Cleanup(server.close)
		if err := os.WriteFile(filepath.Join(server.dir, "myid"), []byte(strconv.Itoa(index+1)), 0o600); err != nil {
			t.Fatal(err)
		}
		peers = append(peers, PeerAddrs{testenv.FreeAddr(t), testenv.FreeAddr(t)})
		e.Nodes = append(e.Nodes, &Node{Addr: server.Addr, index: index, server: server})
	}
	for _, n := range e.Nodes {
		n.Peers = slices.Clone(peers)
	}
	return e
}

// Start launches every node and waits until all have joined the quorum.
func (e *Ensemble) Start() error {
	for _, n := range e.Nodes {
		if err := n.Launch(); err != nil {
			return err
		}
	}
	return e.AwaitQuorum()
}

// Addrs returns the nodes' addresses for clients.
func (e *Ensemble) Addrs() []string {
	var addrs []string
	for _, n := range e.Nodes {
		addrs = append(addrs, n.Addr)
	}
	return addrs
}

// Leader returns a node that says it leads, or nil.
func (e *Ensemble) Leader() *Node {
	for _, n := range e.Nodes {
		if n.server.mode() == "leader" {
			return n
		}
	}
	return nil
}

// AwaitQuorum waits until one node leads and the others follow.
func (e *Ensemble) AwaitQuorum() error {
	for deadline := time.Now().Add(jvmLimit); ; time.Sleep(Tick) {
		var modes []string
		for _, n := range e.Nodes {
			if process := n.server.process; process.Exited() {
				return fmt.Errorf("%v has exited:\n%s", n, process.Output())
			}
			modes = append(modes, n.server.mode())
		}
		if slices.Equal(slices.Sorted(slices.Values(modes)), []string{"follower", "follower", "leader"}) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v, ZooKeeper's nodes are in the modes %q", jvmLimit, modes)
		}
	}
}

func (n *Node) String() string { return fmt.Sprint("zookeeper ", n.index) }

// Launch starts the node with the data that it has, and does not wait for it.
func (n *Node) Launch() error {
	settings := []string{fmt.Sprint("syncLimit=", int(SyncLimit/Tick)), fmt.Sprint("initLimit=", int(3*SyncLimit/Tick))}
	for index, peer := range n.Peers {
		_, port, _ := strings.Cut(peer.Election, ":")
		settings = append(settings, fmt.Sprintf("server.%d=%s:%s", index+1, peer.Quorum, port))
	}
	n.server.options.Settings = settings
	return n.server.spawn("org.apache.zookeeper.server.quorum.QuorumPeerMain")
}

// Kill ends the node as "kill -9" does.
func (n *Node) Kill() { n.server.Stop() }

// Pause freezes the node.
func (n *Node) Pause() { n.server.Pause() }

// Resume undoes Pause.
func (n *Node) Resume() { n.server.Resume() }
