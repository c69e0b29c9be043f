package zookeeper

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/klamm-mq/klamm/internal/zk/storetest"
)

// ZooKeeper's operation codes.
const (
	opHandshake  = 0
	opExists     = 3
	opGetData    = 4
	opSync       = 9
	opMulti      = 14
	opSetWatches = 101
)

// action is what the proxy does with a request.
type action int

const (
	forward      action = iota
	loseRequest         // hang up instead of forwarding it
	loseResponse        // forward it, and hang up when its response comes
)

// proxy stands between a client and ZooKeeper on loopback, and knows its frames.
type proxy struct {
	listener net.Listener
	upstream string

	mu      sync.Mutex
	conns   []net.Conn
	blocked bool
	nextOp  int32
	decide  func() action
	counts  map[int32]int
}

func newProxy(t *testing.T, upstream string) *proxy {
	p := &proxy{upstream: upstream, counts: make(map[int32]int)}
	p.listener = serve(t, p.relay)
	t.Cleanup(p.block)
	return p
}

// serve handles loopback connections until the test ends.
func serve(t *testing.T, handle func(net.Conn)) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() {
				defer conn.Close()
				handle(conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return listener
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

// cut hangs up on every connection.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns = nil
}

// block is cut, also for new connections until unblock.
func (p *proxy) block() {
	p.mu.Lock()
	p.blocked = true
	p.mu.Unlock()
	p.cut()
}

func (p *proxy) unblock() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocked = false
}

// onNext has decide, which may block, choose the action for the next such request.
func (p *proxy) onNext(op int32, decide func() action) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextOp, p.decide = op, decide
}

func (p *proxy) count(op int32) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[op]
}

func (p *proxy) actionFor(op int32) action {
	decide := func() action { return forward }
	p.mu.Lock()
	p.counts[op]++
	if p.decide != nil && p.nextOp == op {
		decide, p.decide = p.decide, nil
	}
	p.mu.Unlock()
	return decide()
}

func (p *proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, conn)
	return !p.blocked
}

func (p *proxy) relay(client net.Conn) {
	if !p.admit(client) {
		return
	}
	server, err := net.Dial("tcp", p.upstream)
	if err != nil {
		return
	}
	var dropped sync.Map // request ids
	var responses sync.WaitGroup
	defer responses.Wait()
	defer server.Close()
	responses.Go(func() {
		defer client.Close()
		copyFrames(client, server, func(id, _ int32) bool {
			_, lost := dropped.Load(id)
			return !lost
		})
	})
	copyFrames(server, client, func(id, op int32) bool {
		action := p.actionFor(op)
		if action == loseResponse {
			dropped.Store(id, true)
		}
		return action != loseRequest
	})
}

// copyFrames copies until pass, given a frame's first two numbers, says no.
func copyFrames(to io.Writer, from io.Reader, pass func(id, op int32) bool) {
	for first := true; ; first = false {
		var length [4]byte
		if _, err := io.ReadFull(from, length[:]); err != nil {
			return
		}
		frame := append(length[:], make([]byte, binary.BigEndian.Uint32(length[:]))...)
		if _, err := io.ReadFull(from, frame[4:]); err != nil {
			return
		}
		id, op := int32(binary.BigEndian.Uint32(frame[4:])), int32(binary.BigEndian.Uint32(frame[8:]))
		if first {
			id, op = 0, opHandshake
		}
		if !pass(id, op) {
			return
		}
		if _, err := to.Write(frame); err != nil {
			return
		}
	}
}
