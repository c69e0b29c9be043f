package itest

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func framed(body ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestABadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Embedded: true, Settings: []string{
		"socket.request.max.bytes=1000000",
		"request.timeout.ms=600000", // so that a timeout cannot be what closes the connection
	}})
	broker := c.Brokers[0]
	c.CreateTopic(harness.NewTopic{Name: "orders", Partitions: 1, Replicas: 1})
	load := c.StartLoad("orders")
	otherConn, err := harness.Dial(broker.Addr)
	harness.Must(t, err)
	defer otherConn.Close()

	whole := harness.Frame(kmsg.NewPtrMetadataRequest())
	// Metadata v1, correlation id 1, no client id.
	header := []byte{0, 3, 0, 1, 0, 0, 0, 1, 0xff, 0xff}
	for name, bad := range map[string]struct {
		bytes  []byte
		hangUp bool // whether the sender then ends its stream
	}{
		"a negative length":            {bytes: []byte{0xff, 0xff, 0xff, 0xfe}},
		"a length of zero":             {bytes: framed()},
		"one byte over the limit":      {bytes: binary.BigEndian.AppendUint32(nil, 1000001)},
		"an HTTP request":              {bytes: []byte("GET / HTTP/1.1\r\n\r\n")},
		"half a header":                {bytes: framed(header[:5]...)},
		"an unknown API":               {bytes: framed(0x27, 0x0f, 0, 0, 0, 0, 0, 1, 0xff, 0xff)},
		"an unknown version":           {bytes: framed(0, 3, 0, 99, 0, 0, 0, 1, 0xff, 0xff, 0)},
		"a client id beyond the frame": {bytes: framed(0, 3, 0, 1, 0, 0, 0, 1, 0x7f, 0xff)},
		"no body":                      {bytes: framed(header...)},
		"two billion topics":           {bytes: framed(append(header, 0x7f, 0xff, 0xff, 0xff)...)},
		"half a length":                {bytes: whole[:2], hangUp: true},
		"a frame cut short":            {bytes: whole[:len(whole)-1], hangUp: true},
	} {
		t.Run(name, func(t *testing.T) {
			conn, err := harness.Dial(broker.Addr)
			harness.Must(t, err)
			defer conn.Close()
			_, err = conn.Write(bad.bytes)
			harness.Must(t, err)
			if bad.hangUp {
				harness.Must(t, conn.(*net.TCPConn).CloseWrite())
			}
			if answer, err := io.ReadAll(conn); len(answer) > 0 || err != nil && !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("got %q and error %v, want the connection closed", answer, err)
			}
			_, err = harness.Exchange(otherConn, kmsg.NewPtrMetadataRequest())
			harness.Must(t, err)
		})
	}
	load.AwaitProgress()
	load.Verify()
}
