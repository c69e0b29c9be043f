package memnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// fixture is a connection from host a to a listener on host b.
type fixture struct {
	*Net
	listener net.Listener
	a, b     net.Conn
	start    time.Time
}

func withFixture(t *testing.T, run func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		r := fixture{Net: New(), start: time.Now()}
		var err error
		r.listener, err = r.Host("b").Listen(t.Context(), ":9092")
		want(t, err, nil)
		r.a, err = r.Host("a").Dial(t.Context(), "b:9092")
		want(t, err, nil)
		r.b, err = r.listener.Accept()
		want(t, err, nil)
		run(t, r)
	})
}

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func send(c net.Conn, text string) error {
	_, err := io.WriteString(c, text)
	return err
}

func receive(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

func (r fixture) dial(t *testing.T, from, address string) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := r.Host(from).Dial(ctx, address)
	return err
}

func (r fixture) wantElapsed(t *testing.T, want time.Duration) {
	t.Helper()
	if got := time.Since(r.start); got != want {
		t.Errorf("%v have passed, want %v", got, want)
	}
}

func TestConcurrentLargeWritesArriveWholeAndThenTheEnd(t *testing.T) {
	withFixture(t, func(t *testing.T, r fixture) {
		x, y := strings.Repeat("x", 3*windowBytes), strings.Repeat("y", 3*windowBytes)
		go func() {
			var writers sync.WaitGroup
			writers.Go(func() { _ = send(r.a, x) })
			writers.Go(func() { _ = send(r.a, y) })
			writers.Wait()
			r.a.Close()
		}()
		got, err := io.ReadAll(r.b)
		if err != nil || string(got) != x+y && string(got) != y+x {
			t.Errorf("read %d bytes, %d of them x: %v", len(got), bytes.Count(got, []byte("x")), err)
		}
		want(t, send(r.b, "late"), syscall.EPIPE)
		want(t, receive(r.a), net.ErrClosed)
		if r.b.Close(); r.OpenConns() != 0 {
			t.Errorf("%d ends are open", r.OpenConns())
		}
	})
}

func TestDeadlinesAndClosingEndAWait(t *testing.T) {
	withFixture(t, func(t *testing.T, r fixture) {
		want(t, r.a.SetWriteDeadline(time.Now().Add(time.Second)), nil)
		n, err := r.a.Write(make([]byte, 2*windowBytes))
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || n != windowBytes {
			t.Errorf("wrote %d bytes, %v", n, err)
		}
		time.AfterFunc(time.Second, func() { _ = r.a.SetReadDeadline(time.Now()) })
		want(t, receive(r.a), os.ErrDeadlineExceeded)
		want(t, r.a.SetDeadline(time.Time{}), nil)
		time.AfterFunc(time.Second, func() { r.b.Close() })
		want(t, send(r.a, "no room"), syscall.EPIPE)
		time.AfterFunc(time.Second, func() { r.listener.Close() })
		_, err = r.listener.Accept()
		want(t, err, net.ErrClosed)
		r.wantElapsed(t, 4*time.Second)
	})
}

func TestEachHostHasItsOwnPortsAndLocalhost(t *testing.T) {
	withFixture(t, func(t *testing.T, r fixture) {
		if r.a.LocalAddr().String() != r.b.RemoteAddr().String() || r.a.RemoteAddr().String() != "10.0.0.1:9092" {
			t.Errorf("%v to %v is seen as from %v", r.a.LocalAddr(), r.a.RemoteAddr(), r.b.RemoteAddr())
		}
		_, err := r.Host("b").Listen(t.Context(), "b:9092")
		want(t, err, syscall.EADDRINUSE)
		_, err = r.Host("a").Listen(t.Context(), "b:1")
		want(t, err, syscall.EADDRNOTAVAIL)
		want(t, r.dial(t, "a", "10.0.0.1:9092"), nil)
		want(t, r.dial(t, "a", "localhost:9092"), syscall.ECONNREFUSED)
		if _, ok := errors.AsType[*net.DNSError](r.dial(t, "a", "nowhere:1")); !ok {
			t.Error("an unknown name resolved")
		}

		private, err := r.Host("b").Listen(t.Context(), "127.0.0.1:0")
		want(t, err, nil)
		_, port, _ := net.SplitHostPort(private.Addr().(*net.TCPAddr).String())
		want(t, r.dial(t, "a", "b:"+port), syscall.ECONNREFUSED)
		unaccepted, err := r.Host("b").Dial(t.Context(), "localhost:"+port)
		want(t, errors.Join(err, private.Close()), nil)
		want(t, receive(unaccepted), syscall.ECONNRESET)
	})
}

func TestDelayKeepsOrder(t *testing.T) {
	withFixture(t, func(t *testing.T, r fixture) {
		heal := r.Delay("a", "b", time.Second)
		want(t, r.dial(t, "a", "b:9092"), nil)
		want(t, send(r.a, "slow "), nil)
		heal()
		want(t, errors.Join(send(r.a, "fast"), r.a.(interface{ CloseWrite() error }).CloseWrite()), nil)
		if got, err := io.ReadAll(r.b); err != nil || string(got) != "slow fast" {
			t.Errorf("read %q, %v", got, err)
		}
		r.wantElapsed(t, 2*time.Second)
	})
}

func TestAPartitionHoldsOneDirectionUntilItHeals(t *testing.T) {
	withFixture(t, func(t *testing.T, r fixture) {
		time.AfterFunc(time.Hour, r.Partition("a", Any))
		want(t, errors.Join(send(r.b, "x"), receive(r.a), send(r.a, "held"), r.a.Close(), send(r.b, "unaware")), nil)
		r.wantElapsed(t, 0)
		want(t, r.dial(t, "a", "b:9092"), context.DeadlineExceeded)
		want(t, r.dial(t, "c", "b:9092"), nil)
		want(t, r.dial(t, "a", "a:9092"), syscall.ECONNREFUSED)
		if got, err := io.ReadAll(r.b); err != nil || string(got) != "held" {
			t.Errorf("read %q, %v", got, err)
		}
		r.wantElapsed(t, time.Hour)
	})
}

func TestRefuseKeepsOpenConnectionsAndCutResetsThem(t *testing.T) {
	withFixture(t, func(t *testing.T, r fixture) {
		heal := r.Refuse(Any, "b")
		want(t, r.dial(t, "a", "b:9092"), syscall.ECONNREFUSED)
		want(t, errors.Join(send(r.a, "xy"), receive(r.b)), nil)
		heal()
		time.AfterFunc(time.Second, func() { r.Cut("b", "a") })
		want(t, receive(r.a), syscall.ECONNRESET)
		want(t, receive(r.b), syscall.ECONNRESET)
		want(t, r.dial(t, "a", "b:9092"), nil)
	})
}
