package harness

import (
	"io"
	"net"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOffsetOutOfRangeIsCorrectOnlyFromADeposedLeader(t *testing.T) {
	const lastRecordEpoch, unlisted = 5, -2
	type fetch struct {
		epoch int32
		code  int16
	}
	outOfRange := kerr.OffsetOutOfRange.Code
	for name, test := range map[string]struct {
		fetches []fetch
		correct bool
	}{
		"an older epoch":                   {[]fetch{{4, outOfRange}}, true},
		"an older epoch, in a session":     {[]fetch{{4, 0}, {unlisted, outOfRange}}, true},
		"an older epoch, then success":     {[]fetch{{4, outOfRange}, {5, 0}}, true},
		"the record's epoch":               {[]fetch{{5, outOfRange}}, false},
		"a newer epoch":                    {[]fetch{{6, outOfRange}}, false},
		"no epoch":                         {[]fetch{{-1, outOfRange}}, false},
		"an older epoch, then the current": {[]fetch{{4, outOfRange}, {5, outOfRange}}, false},
		"the current, in a session":        {[]fetch{{4, 0}, {5, 0}, {unlisted, outOfRange}}, false},
		"no such response":                 {[]fetch{{4, 0}}, false},
	} {
		epochs := newFetchEpochs()
		client, broker := net.Pipe()
		conn := &fetchConn{Conn: client, epochs: epochs}
		for _, f := range test.fetches {
			req := &kmsg.FetchRequest{Version: 11}
			if f.epoch != unlisted {
				req.Topics = []kmsg.FetchRequestTopic{{Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: f.epoch}}}}
			}
			resp := kmsg.FetchResponse{Version: 11, Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: f.code}}}}}
			frame := appendFrame(nil, resp.AppendTo(make([]byte, 4)))
			go func() {
				if _, err := readFrame(broker); err == nil {
					_, _ = broker.Write(frame) // the client's read reports a failure
				}
			}()
			_, err := conn.Write(Frame(req))
			Must(t, err)
			_, err = io.ReadFull(iotest.OneByteReader(conn), make([]byte, len(frame)))
			Must(t, err)
		}
		conn.Close()
		Equal(t, name, epochs.outOfRangeOnlyBefore(0, lastRecordEpoch), test.correct)
	}
}
