package replica

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore"
)

// leaderSession is a fetcher's side of a fetch session. It knows what the
// leader remembers, so that a request names only the partitions that moved.
type leaderSession struct {
	id, epoch int32
	version   int16
	// held is what the leader has, with the id it was given under.
	held map[logstore.TopicPartition]logstore.TopicID
	// changes is what the next request must say. Nil forgets a partition.
	changes map[logstore.TopicPartition]*follow
	names   map[logstore.TopicID]string
}

// fewChanges is the size up to which leaderSession.changes is used again.
const fewChanges = 64

// restart makes the next request a full one. It keeps the id, which tells the
// leader which session to discard.
func (s *leaderSession) restart(active []*follow) {
	s.epoch = newSessionEpoch
	s.held = make(map[logstore.TopicPartition]logstore.TopicID)
	s.changes = make(map[logstore.TopicPartition]*follow, len(active))
	for _, w := range active {
		s.include(w)
	}
}

func (s *leaderSession) include(w *follow) { s.changes[w.partition.id] = w }

func (s *leaderSession) forget(id logstore.TopicPartition) { s.changes[id] = nil }

// advance notes a response, and reports whether the leader keeps a session.
func (s *leaderSession) advance(sessionID int32) bool {
	s.id, s.epoch = sessionID, nextSessionEpoch(s.epoch)
	return sessionID != 0
}

// fits reports whether the changes can be told within the present session.
// A session names all its topics the same way, and each always the same.
func (s *leaderSession) fits() bool {
	for id, w := range s.changes {
		if w == nil {
			continue
		}
		if heldAs, held := s.held[id]; held && heldAs != w.topicID || w.topicID.IsZero() && s.version >= fetchByID {
			return false
		}
	}
	return true
}

// begin chooses the version for a new session.
func (s *leaderSession) begin(newest int16) {
	s.version, s.names = newest, make(map[logstore.TopicID]string)
	for _, w := range s.changes {
		if w != nil && w.topicID.IsZero() {
			s.version = min(newest, fetchByID-1)
		}
	}
}

func (s *leaderSession) request(f *fetcher, settings *config.Broker, wait time.Duration) *kmsg.FetchRequest {
	if s.epoch != newSessionEpoch && !s.fits() {
		s.restart(f.active())
	}
	if s.epoch == newSessionEpoch {
		s.begin(f.m.opts.Cluster.RequestVersion(kmsg.Fetch))
	}
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionID, req.SessionEpoch = s.version, s.id, s.epoch
	req.ReplicaID = f.m.opts.BrokerID
	req.ReplicaState.ID, req.ReplicaState.Epoch = f.m.opts.BrokerID, f.m.opts.Cluster.BrokerEpoch()
	req.MaxWaitMillis = int32((wait + time.Millisecond - 1).Milliseconds())
	req.MinBytes, req.MaxBytes = settings.ReplicaFetchMinBytes, settings.ReplicaFetchResponseMaxBytes

	// The map's random order keeps the byte limit from starving a partition
	// at a leader that grants no session.
	positions := make(map[string]int)
	for id, w := range s.changes {
		if w == nil {
			s.drop(id, req)
			continue
		}
		at, ok := positions[id.Topic]
		if !ok {
			at = len(req.Topics)
			positions[id.Topic], s.names[w.topicID] = at, id.Topic
			t := kmsg.NewFetchRequestTopic()
			t.Topic, t.TopicID = id.Topic, w.topicID
			req.Topics = append(req.Topics, t)
		}
		req.Topics[at].Partitions = append(req.Topics[at].Partitions, w.position(settings))
		s.held[id] = w.topicID
	}
	// A map never shrinks, and every later round would walk its empty slots.
	if len(s.changes) > fewChanges {
		s.changes = make(map[logstore.TopicPartition]*follow)
	}
	clear(s.changes)
	return req
}

func (s *leaderSession) drop(id logstore.TopicPartition, req *kmsg.FetchRequest) {
	if topicID, held := s.held[id]; held {
		delete(s.held, id)
		t := kmsg.NewFetchRequestForgottenTopic()
		t.Topic, t.TopicID, t.Partitions = id.Topic, topicID, []int32{id.Index}
		req.ForgottenTopics = append(req.ForgottenTopics, t)
	}
}

// topicOf returns the name of a topic in a response.
func (s *leaderSession) topicOf(t *kmsg.FetchResponseTopic) string {
	if s.version >= fetchByID {
		return s.names[t.TopicID]
	}
	return t.Topic
}
