package transport

import (
	"bytes"
	"crypto/tls"
	"net"
	"testing"

	"github.com/klamm-mq/klamm/internal/security/auth/authtest"
)

type countingConn struct {
	net.Conn
	writes int
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

func TestTLSRecordsShareAWrite(t *testing.T) {
	authority := authtest.NewAuthority(t)
	id := authority.Issue("broker", "127.0.0.1")
	certificate, err := tls.X509KeyPair([]byte(id.CertificatePEM()), []byte(id.KeyPEM()))
	if err != nil {
		t.Fatal(err)
	}
	near, far := net.Pipe()
	defer near.Close()
	socket := &countingConn{Conn: far}
	server := NewTLSConn(socket, &tls.Config{Certificates: []tls.Certificate{certificate}, DynamicRecordSizingDisabled: true})
	client := tls.Client(near, authority.ClientConfig())

	for size, want := range map[int]int{1: 1, tlsRecordBytes + 1: 1, 4 * tlsRecordBytes: 1, 20 * tlsRecordBytes: 3} {
		data, writes := bytes.Repeat([]byte("0123456"), size)[:size], make(chan int)
		go func() {
			err := server.Handshake()
			if socket.writes = 0; err == nil {
				_, err = server.Write(data)
			}
			if err != nil {
				far.Close()
			}
			writes <- socket.writes
		}()
		expect(t, client, data)
		if got := <-writes; got != want {
			t.Errorf("%d bytes took %d writes, want %d", size, got, want)
		}
	}
}
