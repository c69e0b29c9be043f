package server

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

func (p *produce) countAppends() {
	var bytes, records int64
	for i := range p.parts {
		if part := &p.parts[i]; part.err == nil && !part.write.Duplicate {
			bytes, records = bytes+int64(part.size), records+part.write.LastOffset-part.write.BaseOffset+1
		}
	}
	p.server.traffic.Appended(bytes, records)
}

func (p *produce) countOutcome() {
	for i := range p.parts {
		if err := p.parts[i].err; err != nil {
			p.server.traffic.ProduceFailed(apierr.Code(err))
		}
	}
	p.server.traffic.Produced(p.began)
}

func (s *Server) countFetch(began time.Time, req *kmsg.FetchRequest, records fetchRecords) {
	bytes := 0
	for t, topic := range records.fetched.Response.Topics {
		for p := range topic.Partitions {
			if code := topic.Partitions[p].ErrorCode; code != 0 {
				s.traffic.FetchFailed(code)
			}
			bytes += records.Len(t, p)
		}
	}
	s.traffic.Fetched(began, req.ReplicaID >= 0, int64(bytes))
}
