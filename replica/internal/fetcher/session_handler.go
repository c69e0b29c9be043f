package fetcher

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

// sessionHandler is the follower's side of a fetch session. It tracks what the
// leader has cached, so that a request names only the partitions that changed.
type sessionHandler struct {
	id, epoch int32
	version   int16
	// cached is the partitions in the leader's session, each with its topic id.
	cached map[topic.Partition]topic.ID
	// changes is what the next request must carry. Nil forgets a partition.
	changes    map[topic.Partition]*Partition
	topicNames map[topic.ID]string
}

// restartSession makes the next request a full fetch of the partitions that are not
// delayed. It keeps the session id, which tells the leader which session to discard.
func (f *fetcher) restartSession() {
	s := &f.session
	s.epoch = fetchsession.InitialEpoch
	s.cached = make(map[topic.Partition]topic.ID)
	s.changes = make(map[topic.Partition]*Partition, len(f.partitions))
	for _, p := range f.partitions {
		if f.isFetching(p) {
			s.include(p)
		}
	}
}

func (s *sessionHandler) include(p *Partition) { s.changes[p.id] = p }

func (s *sessionHandler) forget(id topic.Partition) { s.changes[id] = nil }

// canContinue reports whether an incremental fetch can carry the changes. A
// session names all its topics by id or all by name, and no id may change.
func (s *sessionHandler) canContinue() bool {
	for id, p := range s.changes {
		if p == nil {
			continue
		}
		if topicID, ok := s.cached[id]; ok && topicID != p.topicID || p.topicID.IsZero() && s.version >= fetchsession.TopicIDVersion {
			return false
		}
	}
	return true
}

// chooseVersion picks the version of Fetch for a new session.
func (s *sessionHandler) chooseVersion(newest int16) {
	s.version, s.topicNames = newest, make(map[topic.ID]string)
	for _, p := range s.changes {
		if p != nil && p.topicID.IsZero() {
			s.version = min(newest, fetchsession.TopicIDVersion-1)
		}
	}
}

func (f *fetcher) newFetchRequest(version int16) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID = version, f.m.BrokerID
	req.ReplicaState.ID, req.ReplicaState.Epoch = f.m.BrokerID, f.m.Cluster.BrokerEpoch()
	return req
}

func (f *fetcher) fetchRequest(settings *config.Broker, wait time.Duration) *kmsg.FetchRequest {
	s := &f.session
	if s.epoch != fetchsession.InitialEpoch && !s.canContinue() {
		f.restartSession()
	}
	if s.epoch == fetchsession.InitialEpoch {
		s.chooseVersion(f.m.Cluster.RequestVersion(kmsg.Fetch))
	}
	req := f.newFetchRequest(s.version)
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	req.MaxWaitMillis = int32((wait + time.Millisecond - 1).Milliseconds())
	req.MinBytes, req.MaxBytes = settings.ReplicaFetchMinBytes, settings.ReplicaFetchResponseMaxBytes

	// The map's random order keeps the byte limit from starving a partition
	// when the leader grants no session.
	topicIndex := make(map[string]int)
	for id, p := range s.changes {
		if p == nil {
			s.addForgotten(id, req)
			continue
		}
		at, ok := topicIndex[id.Topic]
		if !ok {
			at = len(req.Topics)
			topicIndex[id.Topic], s.topicNames[p.topicID] = at, id.Topic
			t := kmsg.NewFetchRequestTopic()
			t.Topic, t.TopicID = id.Topic, p.topicID
			req.Topics = append(req.Topics, t)
		}
		req.Topics[at].Partitions = append(req.Topics[at].Partitions, p.request(settings.ReplicaFetchMaxBytes))
		s.cached[id] = p.topicID
	}
	if f.conn.takesSyncReports {
		f.addSyncState(req)
	}
	// A map never shrinks, and every later request would walk its empty slots.
	const maxReusedChanges = 64
	if len(s.changes) > maxReusedChanges {
		s.changes = make(map[topic.Partition]*Partition)
	}
	clear(s.changes)
	return req
}

func (s *sessionHandler) addForgotten(id topic.Partition, req *kmsg.FetchRequest) {
	if topicID, ok := s.cached[id]; ok {
		delete(s.cached, id)
		t := kmsg.NewFetchRequestForgottenTopic()
		t.Topic, t.TopicID, t.Partitions = id.Topic, topicID, []int32{id.Index}
		req.ForgottenTopics = append(req.ForgottenTopics, t)
	}
}

func (s *sessionHandler) topicName(t *kmsg.FetchResponseTopic) string {
	if s.version >= fetchsession.TopicIDVersion {
		return s.topicNames[t.TopicID]
	}
	return t.Topic
}
