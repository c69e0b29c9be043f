package harness

import (
	"bytes"
	"encoding/binary"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/internal/testing/zktest"
)

// Clients is the host of every caller that is not a broker. Brokers and
// ZooKeeper's nodes are named by their String methods.
const Clients = "clients"

// StartEnsemble runs three ZooKeeper nodes that call each other through the network.
func (n *Network) StartEnsemble(t testing.TB) *zktest.Ensemble {
	t.Helper()
	e := zktest.NewEnsemble(t)
	for i, caller := range e.Nodes {
		for j, callee := range e.Nodes {
			if i != j {
				caller.Peers[j] = zktest.PeerAddrs{Quorum: n.Route(t, caller.String(), callee.String(), callee.Peers[j].Quorum), Election: testenv.FreeAddr(t)}
			}
		}
	}
	for i, caller := range e.Nodes {
		for j, callee := range e.Nodes {
			if i != j {
				identify := identifyElectionPeer(caller.String(), caller.Peers[i].Election, callee.Peers[i].Election)
				n.serve(t, route{caller.Peers[j].Election, callee.Peers[j].Election, callee.String(), identify})
			}
		}
	}
	Must(t, e.Start())
	return e
}

// identifyElectionPeer keeps ZooKeeper's leader election on the proxied network. A node
// starts a connection with a version, its id and its own address, which must be
// rewritten to the proxy's. All ports have five digits, so the length stays right.
func identifyElectionPeer(caller, own, proxy string) func(io.Reader) (string, io.Reader, error) {
	port := func(addr string) []byte { return []byte(addr[strings.LastIndexByte(addr, ':'):]) }
	return func(conn io.Reader) (string, io.Reader, error) {
		versionAndID := make([]byte, 16)
		if _, err := io.ReadFull(conn, versionAndID); err != nil {
			return "", nil, err
		}
		addr, err := readFrame(conn)
		opening := appendFrame(versionAndID, bytes.ReplaceAll(addr, port(own), port(proxy)))
		return caller, io.MultiReader(bytes.NewReader(opening), conn), err
	}
}

// Attach routes a cluster that has not been started through the network: every
// connection to an advertised address or to the ensemble. It returns the advertised
// addresses by broker id. Broker.Addr stays reachable whatever the faults.
func (n *Network) Attach(c *Cluster, e *zktest.Ensemble) (advertised []string) {
	c.t.Helper()
	for _, b := range c.Brokers {
		var servers []string
		for _, node := range e.Nodes {
			servers = append(servers, n.Route(c.t, b.String(), node.String(), node.Addr))
		}
		addr := testenv.FreeAddr(c.t)
		n.serve(c.t, route{addr, b.Addr, b.String(), identifyKafkaCaller})
		b.Set("advertised.listeners=PLAINTEXT://"+addr, "zookeeper.connect="+strings.Join(servers, ",")+c.Chroot)
		advertised = append(advertised, addr)
	}
	return advertised
}

// brokersClientID matches the client ids of a controller, a fetcher and a
// broker's other calls.
var brokersClientID = regexp.MustCompile(`^(?:broker-)?(\d+)(?:-fetcher.*)?$`)

// identifyKafkaCaller tells callers apart by the client id of their first request,
// since a broker advertises one address to them all.
func identifyKafkaCaller(conn io.Reader) (string, io.Reader, error) {
	frame, err := readFrame(conn)
	reader := kbin.Reader{Src: frame}
	reader.Span(8) // key, version and correlation id
	caller := Clients
	if id := brokersClientID.FindStringSubmatch(orEmpty(reader.NullableString())); id != nil {
		caller = "broker " + id[1]
	}
	return caller, io.MultiReader(bytes.NewReader(appendFrame(nil, frame)), conn), err
}

func appendFrame(to, frame []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(frame))), frame...)
}
