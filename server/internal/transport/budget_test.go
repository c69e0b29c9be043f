package transport

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestManySlowSendersDoNotBlockANewClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t, echo)
		beginning := request(testMaxFrame, 0)[:allowanceBytes+1]
		for range 100 {
			send(listener.dial(), beginning)
			synctest.Wait()
		}
		conn, frame, began := listener.dial(), request(testMaxFrame, 'n'), time.Now()
		send(conn, frame)
		expect(t, conn, frame[lengthBytes:])
		if waited := time.Since(began); waited > 3*minEvictionGrace {
			t.Errorf("the new client waited %v", waited)
		}
	})
}

func TestASlowSenderThatMakesProgressIsNotEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := serve(t, echo)
		slow, other, frame := listener.dial(), listener.dial(), request(testMaxFrame, 's')
		for i := 0; i < len(frame); i += 2 * allowanceBytes {
			if _, err := slow.Write(frame[i:min(i+2*allowanceBytes, len(frame))]); err != nil {
				t.Fatal(err)
			}
			if time.Sleep(maxEvictionGrace / 3); i == 0 {
				send(other, frame)
			}
		}
		expect(t, slow, frame[lengthBytes:])
		expect(t, other, frame[lengthBytes:])
	})
}

// reserveAndWait reserves most of the work budget, and then does as its last byte says.
func reserveAndWait(ctx context.Context, conn *Conn, frame []byte) error {
	if err := conn.Reserve(testMaxFrame); err != nil {
		return err
	}
	switch frame[len(frame)-1] {
	case 'p':
		conn.Park()
		<-ctx.Done()
	case 'w':
		time.Sleep(2 * stallTimeout)
	case 'q':
		return conn.Pipeline(delay('q', 5*time.Second/'q'))
	}
	return echo(ctx, conn, frame)
}

func TestWhichHoldersOfTheWorkBudgetAreEvicted(t *testing.T) {
	for name, c := range map[string]struct {
		holder byte
		waits  time.Duration
	}{
		"a parked request":          {'p', maxEvictionGrace},
		"a client that never reads": {'x', maxEvictionGrace},
		"a pipelined response":      {'q', 5*time.Second + maxEvictionGrace},
		"not the broker's own work": {'w', stallTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := serve(t, reserveAndWait)
				send(listener.dial(), request(8, c.holder))
				synctest.Wait()
				conn, frame, began := listener.dial(), request(8, 'x'), time.Now()
				send(conn, frame)
				if c.waits == stallTimeout {
					expectClosed(t, conn)
				} else {
					expect(t, conn, frame[lengthBytes:])
				}
				if waited := time.Since(began); waited < c.waits || waited > c.waits+evictionInterval {
					t.Errorf("waited %v, want %v", waited, c.waits)
				}
			})
		})
	}
}

func TestUnreadResponsesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		response := make([]byte, testMaxFrame/2)
		listener := serve(t, func(ctx context.Context, conn *Conn, _ []byte) error { return echo(ctx, conn, response) })
		var conns []net.Conn
		for i := range 20 {
			conns = append(conns, listener.dial())
			send(conns[i], request(8, 0))
			time.Sleep(time.Millisecond)
		}
		for _, conn := range conns[:16] {
			expectClosed(t, conn)
		}
		for _, conn := range conns[17:] {
			expect(t, conn, response)
		}
	})
}

func TestAParkedRequestEndsWhenItsClientDisconnects(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux, which reports a disconnect without a read")
	}
	t.Parallel()
	ended := make(chan error, 1)
	s := NewServer(Options{
		Authenticate: admitTo(func(ctx context.Context, conn *Conn, _ []byte) error {
			conn.Park()
			<-ctx.Done()
			ended <- context.Cause(ctx)
			return io.EOF
		}),
		MaxFrameBytes: testMaxFrame, MaxRequestBytes: func(int16) int { return testMaxFrame }, AllowanceBytes: allowanceBytes,
		Throttle:        func(string, netip.Addr) Throttle { return Throttle{} },
		OnPipelinedSent: func(int, time.Duration, time.Duration) {},
		Admit:           func(string, netip.Addr, ConnCounts) error { return nil }, Logger: slog.New(slog.DiscardHandler),
	})
	defer s.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s.Serve("TEST", listener, func(net.Conn) {})
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err == nil {
		_, err = conn.Write(request(8, 0))
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	select {
	case cause := <-ended:
		if !errors.Is(cause, errDisconnected) {
			t.Errorf("the request ended with %v", cause)
		}
	case <-time.After(time.Minute):
		t.Error("the request is still parked")
	}
}
