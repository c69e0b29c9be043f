package server

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/quota"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/replica"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

const (
	fetchWithBatches    = 4
	fetchWithLeaderHint = 16

	// Below sendfileBytes, a copy costs less than the two extra system calls
	// and the extra packet. Copies stop at maxGatheredBytes, which bounds the
	// memory of a response.
	sendfileBytes    = 16 << 10
	maxGatheredBytes = 256 << 10
)

func (s *Server) fetch(call call, req *kmsg.FetchRequest, out *transport.Output) error {
	began := time.Now()
	var meter *quota.Meter
	isFollower := req.ReplicaID >= 0 && (s.acls == nil || s.access(call).has(opClusterAction, theCluster))
	if !isFollower {
		meter = s.meter(call, quota.Fetch)
	}
	call.conn.Park()
	fetched := s.replicas.Fetch(call.ctx, req, s.fetchOptions(call, req, meter))
	call.conn.Unpark()
	defer fetched.Release()
	defer s.countFetch(began, req, fetchRecords{fetched: fetched})
	if req.Version >= fetchWithLeaderHint {
		s.hintLeaders(fetched.Response, call.conn.Listener)
	}

	records := fetchRecords{fetched, out, out.Room(maxGatheredBytes)}
	if !isFollower && !call.began.IsZero() {
		throttle(call, fetched.Response, max(meter.Charge(float64(records.total())), s.chargeTime(call)))
	}

	var err error
	out.Buffer, err = protocol.AppendFetchResponse(out.Begin(), call.CorrelationID, fetched.Response, records)
	if err != nil {
		out.Discard()
		return fmt.Errorf("reading records: %w", err)
	}
	return out.Flush()
}

func (s *Server) fetchOptions(call call, req *kmsg.FetchRequest, meter *quota.Meter) replica.FetchOptions {
	opts := replica.FetchOptions{MaxWait: s.settings.Broker().ConnectionsMaxIdle, MayRead: call.verdict.permits}
	if s.acls != nil {
		opts.ACLRevision = s.acls.Revision()
	}
	if meter != nil {
		// A client in debt gains nothing by opening another connection.
		opts.MaxBytes, opts.Throttled = int(min(max(meter.Burst(), 1), math.MaxInt32)), meter.Owed() >= time.Millisecond
	}
	if conn := call.conn; req.Version < fetchWithBatches {
		opts.MayConvert = func(bytes int) bool {
			conn.Unpark()
			return conn.Reserve(conversionCopies*int64(bytes)) == nil
		}
	}
	return opts
}

// fetchRecords chooses how each partition's records reach the socket.
type fetchRecords struct {
	fetched *replica.FetchResult
	out     *transport.Output
	// room is how long the copies may make the response.
	room int
}

func (f fetchRecords) total() (bytes int) {
	for t, topic := range f.fetched.Response.Topics {
		for p := range topic.Partitions {
			bytes += f.Len(t, p)
		}
	}
	return bytes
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
	case slice.Len() < sendfileBytes && len(dst)+slice.Len() < f.room:
		return slice.AppendTo(dst)
	}
	f.out.Splice(len(dst), slice)
	return dst, nil
}
