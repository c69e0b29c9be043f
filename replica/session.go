package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/isr"
)

// The first version of Fetch that names topics by id.
const fetchByID = 13

// session is the set of partitions that one fetcher reads (KIP-227). Its
// entries watch their partitions, so that a request visits only those where
// something happened. A fetch outside any session gets one for its duration.
type session struct {
	id      int32 // 0 unless the cache holds it
	replica int32 // negative for a consumer
	byID    bool
	// wakesOn is what ends a parked fetch. Other changes ride along with the
	// next answer.
	wakesOn change
	wake    chan struct{}
	pulse   isr.SessionFetchTime

	// These belong to the request that has the session open.
	entries        map[entryKey]*sessionEntry
	due            []*sessionEntry // to visit, in order
	bytes          int64           // that the entries take
	accessRevision uint64
	spareReads     []read

	// counted is its part of sessionCache.bytes, under that cache's mu.
	counted int64

	mu        sync.Mutex
	signalled []*sessionEntry
	nextEpoch int32
	lastUsed  time.Time
	open      bool
	ended     bool
}

// entryKey names a partition as the session's requests do: by name or by id.
type entryKey struct {
	topic   string
	topicID logstore.TopicID
	index   int32
}

// bytes is the memory that the key's entry takes, roughly.
func (k entryKey) bytes() int64 { return 256 + int64(len(k.topic)) }

type sessionEntry struct {
	key     entryKey
	session *session
	want    position

	partition *partition // once found
	slot      int        // in partition.watchers; under its mu
	signalled atomic.Bool
	due       bool
	forgotten bool

	// What the fetcher was last told, so that only news is sent.
	told struct{ highWatermark, lastStable, start int64 }
}

// position is what a fetcher asks of one partition.
type position struct {
	offset, start          int64
	leaderEpoch, lastEpoch int32
	maxBytes               int32
}

func newSession(req *kmsg.FetchRequest, settings *config.Broker) *session {
	s := &session{
		replica: req.ReplicaID,
		byID:    req.Version >= fetchByID,
		wakesOn: committedGrew | startMoved | roleChanged,
		wake:    make(chan struct{}, 1),
		entries: make(map[entryKey]*sessionEntry),
		open:    true,
	}
	if s.replica >= 0 {
		s.wakesOn |= logGrew | logSynced
		// A follower needs the high watermark promptly only to serve consumers.
		if !settings.RackAwareSelector {
			s.wakesOn &^= committedGrew
		}
	}
	return s
}

// update applies the positions and removals in req.
func (s *session) update(req *kmsg.FetchRequest) {
	for _, t := range req.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			key := entryKey{t.Topic, t.TopicID, p.Partition}
			entry := s.entries[key]
			if entry == nil {
				entry = &sessionEntry{key: key, session: s}
				s.entries[key] = entry
				s.bytes += key.bytes()
			}
			if entry.partition == nil || entry.want.leaderEpoch != p.CurrentLeaderEpoch {
				entry.told.highWatermark = -1
			}
			entry.want = position{p.FetchOffset, p.LogStartOffset, p.CurrentLeaderEpoch, p.LastFetchedEpoch, p.PartitionMaxBytes}
			s.markDue(entry)
		}
	}
	for _, t := range req.ForgottenTopics {
		for _, index := range t.Partitions {
			if entry := s.entries[entryKey{t.Topic, t.TopicID, index}]; entry != nil {
				delete(s.entries, entry.key)
				s.bytes -= entry.key.bytes()
				entry.forgotten = true
				entry.unwatch()
			}
		}
	}
}

func (s *session) markDue(entry *sessionEntry) {
	if !entry.due {
		entry.due = true
		s.due = append(s.due, entry)
	}
}

// noteAccess makes every entry due if its reader's rights may have changed.
func (s *session) noteAccess(revision uint64) {
	if s.accessRevision != revision {
		s.accessRevision = revision
		for _, entry := range s.entries {
			s.markDue(entry)
		}
	}
}

// collect makes due the entries whose partitions have changed.
func (s *session) collect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.signalled {
		entry.signalled.Store(false)
		s.markDue(entry)
	}
	clear(s.signalled)
	s.signalled = s.signalled[:0]
}

// notify is called by the entry's partition, under its mu.
func (e *sessionEntry) notify(what change) {
	s := e.session
	if what == logGrew && s.replica < 0 {
		return // consumers cannot see it yet
	}
	if e.signalled.CompareAndSwap(false, true) {
		s.mu.Lock()
		s.signalled = append(s.signalled, e)
		s.mu.Unlock()
	}
	if what&s.wakesOn != 0 {
		signal(s.wake)
	}
}

func (e *sessionEntry) watch(p *partition) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.partition, e.slot = p, len(p.watchers)
	p.watchers = append(p.watchers, e)
}

func (e *sessionEntry) unwatch() {
	p := e.partition
	if p == nil {
		return
	}
	e.partition = nil

	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.watchers) - 1
	p.watchers[e.slot] = p.watchers[last]
	p.watchers[e.slot].slot = e.slot
	p.watchers[last] = nil
	p.watchers = p.watchers[:last]
	if p.state == leading {
		if f := p.tracker.Follower(e.session.replica); f != nil {
			f.LeaveSession(&e.session.pulse)
		}
	}
}

// keepSpareReads leaves the memory of a small request to the next.
func (s *session) keepSpareReads(reads []read) {
	const few = 16
	if s.spareReads = nil; cap(reads) <= few {
		clear(reads)
		s.spareReads = reads[:0]
	}
}

// release ends a request's use of the session.
func (s *session) release(now time.Time) {
	s.mu.Lock()
	s.open, s.lastUsed = false, now
	over := s.ended || s.id == 0
	s.mu.Unlock()
	if over {
		s.unwatchAll()
	}
}

// end makes the session useless, and cuts short a fetch that is parked in it.
func (s *session) end() {
	s.mu.Lock()
	s.ended = true
	open := s.open
	s.mu.Unlock()
	if open {
		signal(s.wake) // its request cleans up
	} else {
		s.unwatchAll()
	}
}

func (s *session) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended
}

// idIfAlive is the session id for a response.
func (s *session) idIfAlive() int32 {
	if s.hasEnded() {
		return 0
	}
	return s.id
}

func (s *session) unwatchAll() {
	for _, entry := range s.entries {
		entry.unwatch()
	}
}
