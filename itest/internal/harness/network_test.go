package harness

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// testLink is a connection from host a to host b.
type testLink struct {
	*Network
	addr     string
	atA, atB net.Conn
}

var hostA, hostB = Hosts{"a"}, Hosts{"b"}

func newTestLink(t *testing.T) testLink {
	listener, err := net.Listen("tcp", testenv.FreeAddr(t))
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	l := testLink{Network: NewNetwork()}
	l.addr = l.Route(t, "a", "b", listener.Addr().String())
	l.atA = dial(t, l.addr)
	l.atB, err = listener.Accept()
	Must(t, err)
	t.Cleanup(func() { l.atB.Close() })
	return l
}

func dial(t *testing.T, addr string) net.Conn {
	conn, err := Dial(addr)
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func send(t *testing.T, conn net.Conn) {
	_, err := conn.Write([]byte{1})
	Must(t, err)
}

// wantRead reads one byte. Expecting a timeout means expecting no data.
func wantRead(t *testing.T, conn net.Conn, want error) {
	t.Helper()
	limit := Timeout
	if errors.Is(want, os.ErrDeadlineExceeded) {
		limit = 100 * time.Millisecond
	}
	Must(t, conn.SetReadDeadline(time.Now().Add(limit)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
		t.Fatalf("the read ended with %v, want %v", err, want)
	}
}

func TestDropDelaysOneDirectionUntilHealed(t *testing.T) {
	l := newTestLink(t)
	heal := l.Drop(hostB, hostA)
	send(t, l.atA)
	wantRead(t, l.atB, nil)
	send(t, l.atB)
	l.atB.Close()
	wantRead(t, l.atA, os.ErrDeadlineExceeded)
	wantRead(t, dial(t, l.addr), os.ErrDeadlineExceeded)

	heal()
	wantRead(t, l.atA, nil)
	wantRead(t, l.atA, io.EOF)
}

func TestRejectResetsOneSidesConnectionsAndLosesDataInFlight(t *testing.T) {
	l := newTestLink(t)
	l.Reject(hostB, hostA)
	send(t, l.atB)
	wantRead(t, l.atA, nil)

	l.Drop(hostA, hostB)
	send(t, l.atA)
	l.Reject(hostA, hostB)
	wantRead(t, l.atA, syscall.ECONNRESET)
	wantRead(t, l.atB, syscall.ECONNRESET)
}
