package harness

import (
	"net"
	"testing"
	"time"
)

func TestZnodesReconnectsWhenZooKeeperNeverAnswers(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Must(t, err)
	defer listener.Close()
	Must(t, listener.SetDeadline(time.Now().Add(Timeout)))
	openZnodes(t, []string{listener.Addr().String()}, "")
	for range 2 {
		conn, err := listener.Accept()
		Must(t, err)
		defer conn.Close()
	}
}
