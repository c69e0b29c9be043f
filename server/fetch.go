package server

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/replica"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

const (
	fetchWithLeaderHint = 16

	// Below sendfileBytes, a copy costs less than the two extra system calls
	// and the extra packet. Copies stop at maxGatheredBytes, which bounds the
	// memory of a response.
	sendfileBytes    = 16 << 10
	maxGatheredBytes = 256 << 10
)

func (s *Server) fetch(call call, req *kmsg.FetchRequest, out *transport.Output) error {
	began := time.Now()
	// Nothing notices a client that leaves while its fetch is parked.
	fetched := s.replicas.Fetch(call.ctx, req, replica.FetchOptions{MaxWait: s.settings.Broker().ConnectionsMaxIdle})
	defer fetched.Release()
	defer s.countFetch(began, req, fetchRecords{fetched: fetched})
	if req.Version >= fetchWithLeaderHint {
		s.hintLeaders(fetched.Response, call.conn.Listener)
	}

	var err error
	out.Buffer, err = protocol.AppendFetchResponse(out.Begin(), call.CorrelationID, fetched.Response, fetchRecords{fetched, out})
	if err != nil {
		out.Discard()
		return fmt.Errorf("reading records: %w", err)
	}
	return out.Flush()
}

// fetchRecords chooses how each partition's records reach the socket.
type fetchRecords struct {
	fetched *replica.Fetched
	out     *transport.Output
}

func (f fetchRecords) converted(t, p int) []byte {
	return f.fetched.Response.Topics[t].Partitions[p].RecordBatches
}

func (f fetchRecords) Len(t, p int) int {
	return f.fetched.Records(t, p).Len() + len(f.converted(t, p))
}

func (f fetchRecords) Append(dst []byte, t, p int) ([]byte, error) {
	slice := f.fetched.Records(t, p)
	switch {
	case slice.Len() == 0:
		return append(dst, f.converted(t, p)...), nil
	case slice.Len() < sendfileBytes && len(dst) < maxGatheredBytes:
		return slice.AppendTo(dst)
	}
	f.out.Splice(len(dst), slice)
	return dst, nil
}
