package transport

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

const (
	testKey        = 7
	allowanceBytes = 64 << 10
	testMaxFrame   = 1 << 20
	idleTimeout    = 10 * time.Minute
	stallTimeout   = 30 * time.Second
)

// pipeListener is a listener whose connections have no buffers, so that a test sees
// exactly how far the server has read.
type pipeListener struct {
	net.Listener
	accepted chan net.Conn
	server   *Server
}

func (p pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-p.accepted; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipeListener) Close() error {
	close(p.accepted)
	return nil
}

func (p pipeListener) dial() net.Conn {
	client, server := net.Pipe()
	p.accepted <- server
	return client
}

func admitTo(handle Handler) func(context.Context, *Conn, net.Conn) (net.Conn, Handler, error) {
	return func(_ context.Context, _ *Conn, socket net.Conn) (net.Conn, Handler, error) {
		return socket, handle, nil
	}
}

func serve(t *testing.T, handle Handler, adjust ...func(*Options)) pipeListener {
	opts := Options{
		Authenticate:  admitTo(handle),
		MaxFrameBytes: 2 * testMaxFrame,
		MaxRequestBytes: func(key int16) int {
			if key == testKey {
				return testMaxFrame
			}
			return 0
		},
		AllowanceBytes:   allowanceBytes,
		WorkBudgetBytes:  testMaxFrame,
		FrameBudgetBytes: testMaxFrame,
		PipelineDepth:    4,
		IdleTimeout:      idleTimeout,
		StallTimeout:     stallTimeout,
		Throttle:         func(string, netip.Addr) Throttle { return Throttle{} },
		OnPipelinedSent:  func(int, time.Duration, time.Duration) {},
		Admit:            func(string, netip.Addr, ConnCounts) error { return nil },
		Logger:           slog.New(slog.DiscardHandler),
	}
	for _, change := range adjust {
		change(&opts)
	}
	s := NewServer(opts)
	t.Cleanup(s.Close)
	listener := pipeListener{accepted: make(chan net.Conn), server: s}
	s.Serve("TEST", listener, func(net.Conn) {})
	return listener
}

// request returns a frame of size bytes that ends in last.
func request(size int, last byte) []byte {
	frame := bytes.Repeat([]byte{last}, lengthBytes+size)
	binary.BigEndian.PutUint32(frame, uint32(size))
	binary.BigEndian.PutUint16(frame[lengthBytes:], testKey)
	return frame
}

func echo(_ context.Context, conn *Conn, frame []byte) error {
	out, err := conn.Drain()
	if err != nil {
		return err
	}
	out.Buffer = append(out.Begin(), frame...)
	return out.Flush()
}

func send(conn net.Conn, chunks ...[]byte) {
	go func() {
		for _, chunk := range chunks {
			if _, err := conn.Write(chunk); err != nil {
				return // the test checks what comes back
			}
		}
	}()
}

func expect(t rapid.TB, conn net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %.20q, %v; want %.20q", got, err, want)
	}
}

func expectClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if rest, err := io.ReadAll(conn); err != nil || len(rest) > 0 {
		t.Fatalf("read %q, %v; want a closed connection", rest, err)
	}
}

func TestFramesSurviveAnyChunking(t *testing.T) {
	listener := serve(t, echo)
	sizes := rapid.OneOf(rapid.IntRange(minFrameBytes, 200), rapid.IntRange(allowanceBytes-8, allowanceBytes+8), rapid.IntRange(minFrameBytes, 200_000))
	rapid.Check(t, func(t *rapid.T) {
		var stream, want []byte
		for i, size := range rapid.SliceOfN(sizes, 1, 6).Draw(t, "sizes") {
			frame := request(size, byte(i))
			stream, want = append(stream, frame...), append(want, frame[lengthBytes:]...)
		}
		conn := listener.dial()
		defer conn.Close()
		send(conn, slices.Collect(slices.Chunk(stream, len(stream)/rapid.IntRange(1, 12).Draw(t, "chunks")))...)
		expect(t, conn, want)
	})
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	for name, bad := range map[string][]byte{
		"negative length": {0xff, 0xff, 0xff, 0xff},
		"absurd length":   {0x7f, 0xff, 0xff, 0xff},
		"too short":       request(minFrameBytes-1, 0),
		"too long":        request(testMaxFrame+1, 0)[:prefixBytes],
		"unknown API":     {0, 0, 0, 20, 0, testKey + 1},
		"stalled":         request(100, 0)[:50],
		"stalled, large":  request(testMaxFrame, 0)[:allowanceBytes+1],
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := serve(t, echo)
				other, conn := listener.dial(), listener.dial()
				good := request(20, 'a')
				send(conn, slices.Concat(good, bad))
				began := time.Now()
				expect(t, conn, good[lengthBytes:])
				expectClosed(t, conn)
				if stalled := strings.HasPrefix(name, "stalled"); (time.Since(began) == stallTimeout) != stalled {
					t.Errorf("closed after %v", time.Since(began))
				}

				// This needs the whole budget back.
				large := request(testMaxFrame, 'b')
				send(other, large)
				expect(t, other, large[lengthBytes:])
			})
		})
	}
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		expectClosed(t, serve(t, echo).dial())
		if waited := time.Since(began); waited != idleTimeout {
			t.Errorf("closed after %v, want %v", waited, idleTimeout)
		}
	})
}

func TestAFullBudgetHoldsUpOnlyLargeFrames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t, echo)
		stalled, large, small := listener.dial(), listener.dial(), listener.dial()
		send(stalled, request(testMaxFrame, 0)[:allowanceBytes+1])
		synctest.Wait()
		began := time.Now()
		largeFrame, smallFrame := request(testMaxFrame/2, 'l'), request(allowanceBytes-lengthBytes, 's')
		send(large, largeFrame)
		send(small, smallFrame)

		expect(t, small, smallFrame[lengthBytes:])
		if waited := time.Since(began); waited != 0 {
			t.Errorf("a frame within the allowance waited %v", waited)
		}
		expect(t, large, largeFrame[lengthBytes:])
		if waited := time.Since(began); waited != maxEvictionGrace {
			t.Errorf("a large frame waited %v, want until the stalled client was evicted", waited)
		}
	})
}

// delayed answers with one byte, that many seconds after it was asked, or with timedOut.
type delayed struct {
	label    byte
	deadline time.Time
	ready    chan struct{}
}

const timedOut, pipelineTimeout = 0xfe, time.Minute

func delay(label byte, unit time.Duration) delayed {
	d := delayed{label, time.Now().Add(pipelineTimeout), make(chan struct{})}
	if label == 0 {
		close(d.ready)
	} else {
		time.AfterFunc(time.Duration(label)*unit, func() { close(d.ready) })
	}
	return d
}

func (d delayed) Deadline() time.Time { return d.deadline }

func (d delayed) Progress() <-chan struct{} {
	select {
	case <-d.ready:
		return nil
	default:
		return d.ready
	}
}

func (d delayed) Finish(dst []byte) []byte {
	if d.Progress() != nil {
		return append(dst, timedOut)
	}
	return append(dst, d.label)
}

const notPipelined = 0xff

func pipelining(handled *atomic.Int32) Handler {
	return func(ctx context.Context, conn *Conn, frame []byte) error {
		handled.Add(1)
		label := frame[len(frame)-1]
		if label == notPipelined {
			return echo(ctx, conn, []byte{label})
		}
		return conn.Pipeline(delay(label, time.Second))
	}
}

func TestPipelinedResponsesOverlapAndKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, pipelining(new(atomic.Int32))).dial()
		began := time.Now()
		send(conn, request(8, 0), request(8, 9), request(8, 0), request(8, 5), request(8, notPipelined), request(8, 1))
		expect(t, conn, []byte{0})
		if waited := time.Since(began); waited != 0 {
			t.Errorf("a ready response waited %v for a later one", waited)
		}
		expect(t, conn, []byte{9, 0, 5, notPipelined, 1})
		// The first three waits overlap. The last begins after the barrier.
		if waited := time.Since(began); waited != 10*time.Second {
			t.Errorf("the responses took %v, want 10s", waited)
		}
	})
}

func TestAResponseThatIsNotReadyIsFinishedAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, began := serve(t, pipelining(new(atomic.Int32))).dial(), time.Now()
		send(conn, request(8, 100), request(8, 1))
		expect(t, conn, []byte{timedOut, 1})
		if waited := time.Since(began); waited != pipelineTimeout {
			t.Errorf("the responses took %v", waited)
		}
	})
}

func TestRequestsThatAreReadTogetherAreAnsweredTogetherUnlessThatTakesLong(t *testing.T) {
	soon, later, muchLater := request(8, 1), request(8, 3), request(8, 50)
	for name, c := range map[string]struct {
		chunks [][]byte
		first  []byte
		after  time.Duration
	}{
		"together":  {[][]byte{slices.Concat(soon, later)}, []byte{1, 3}, 3 * time.Millisecond},
		"apart":     {[][]byte{soon, later}, []byte{1}, time.Millisecond},
		"very slow": {[][]byte{slices.Concat(soon, later, muchLater)}, []byte{1, 3}, time.Millisecond + maxHold},
	} {
		synctest.Test(t, func(t *testing.T) {
			conn := serve(t, func(_ context.Context, conn *Conn, frame []byte) error {
				return conn.Pipeline(delay(frame[len(frame)-1], time.Millisecond))
			}).dial()
			began, got := time.Now(), make([]byte, 3)
			send(conn, c.chunks...)
			n, err := conn.Read(got)
			if waited := time.Since(began); err != nil || !bytes.Equal(got[:n], c.first) || waited != c.after {
				t.Errorf("%s: the first write has %v, %v after %v; want %v after %v", name, got[:n], err, waited, c.first, c.after)
			}
		})
	}
}

func TestThePipelineIsBounded(t *testing.T) {
	// One request more than the depth is handled, and then waits for room in the queue.
	for depth, want := range map[int]int32{1: 1, 4: 5} {
		synctest.Test(t, func(t *testing.T) {
			var handled atomic.Int32
			conn := serve(t, pipelining(&handled), func(o *Options) { o.PipelineDepth = depth }).dial()
			send(conn, bytes.Repeat(request(8, 3), 20))
			synctest.Wait()
			if got := handled.Load(); got != want {
				t.Errorf("depth %d: handled %d requests before answering any, want %d", depth, got, want)
			}
			expect(t, conn, bytes.Repeat([]byte{3}, 20))
		})
	}
}

func TestSplicedDataGoesInItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, func(_ context.Context, conn *Conn, _ []byte) error {
			out, err := conn.Drain()
			if err != nil {
				return err
			}
			out.Buffer = append(out.Begin(), "one three five"...)
			out.Splice(4, strings.NewReader("two "))
			out.Splice(10, strings.NewReader("four "))
			return out.Flush()
		}).dial()
		send(conn, request(8, 0))
		expect(t, conn, []byte("one two three four five"))
	})
}

func TestAClosedConnectionNoLongerCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t, echo, func(o *Options) {
			o.Admit = func(_ string, _ netip.Addr, open ConnCounts) error {
				if open != (ConnCounts{}) {
					return errors.New("full")
				}
				return nil
			}
		})
		first := listener.dial()
		expectClosed(t, listener.dial())
		first.Close()
		synctest.Wait()

		third, frame := listener.dial(), request(8, 'x')
		send(third, frame)
		expect(t, third, frame[lengthBytes:])
	})
}

func TestStopAcceptingLeavesANewConnectionTimeForItsFirstRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t, echo)
		conn := listener.dial()
		synctest.Wait()
		go func() {
			listener.server.StopAccepting(t.Context())
			listener.server.Close()
		}()
		time.Sleep(firstRequestGrace - time.Millisecond)
		if _, accepting := <-listener.accepted; accepting {
			t.Error("the listener is still open")
		}
		frame := request(8, 'x')
		send(conn, frame)
		expect(t, conn, frame[lengthBytes:])
		expectClosed(t, conn)
	})
}
