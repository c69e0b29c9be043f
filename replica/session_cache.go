package replica

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	// Session epochs with which a request lists every partition.
	newSessionEpoch = 0
	noSessionEpoch  = -1

	// A session unused for evictableAfter gives way to a new one, and one
	// unused for expiredAfter goes anyway. Its client starts another.
	evictableAfter = 2 * time.Minute
	expiredAfter   = 10 * time.Minute

	// maxSessionEntries stops a session from growing without end, one small
	// request at a time. A larger fetch works, but outside a session.
	maxSessionEntries = 200_000
)

// sessionCache finds sessions without a lock. Only adding, resizing and removing
// one take mu.
type sessionCache struct {
	maxBytes int64 // or 0 for no limit

	sessions syncMap[int32, *session]

	mu    sync.Mutex
	count int
	bytes int64
}

// open returns the session of req, updated by it, for the caller's sole use
// until release.
func (c *sessionCache) open(req *kmsg.FetchRequest, settings *config.Broker) (*session, *kerr.Error) {
	if !isFullFetch(req) {
		return c.resume(req)
	}
	if old, ok := c.sessions.get(req.SessionID); ok {
		c.drop(old)
	}
	s := newSession(req, settings)
	s.update(req)
	if req.SessionEpoch == newSessionEpoch && len(s.entries) > 0 && len(s.entries) <= maxSessionEntries {
		c.admit(s, settings)
	}
	return s, nil
}

func isFullFetch(req *kmsg.FetchRequest) bool {
	return req.SessionEpoch == newSessionEpoch || req.SessionEpoch == noSessionEpoch
}

func (c *sessionCache) resume(req *kmsg.FetchRequest) (*session, *kerr.Error) {
	s, ok := c.sessions.get(req.SessionID)
	if !ok {
		return nil, kerr.FetchSessionIDNotFound
	}
	if refusal := s.claim(req); refusal != nil {
		return nil, refusal
	}
	before := s.bytes
	s.update(req)
	if len(s.entries) == 0 || len(s.entries) > maxSessionEntries || s.bytes != before && !c.resize(s) {
		c.drop(s)
	}
	return s, nil
}

// resize reports whether the cache still has room for s.
func (c *sessionCache) resize(s *session) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	held, _ := c.sessions.get(s.id)
	return held == s && c.recount(s)
}

// recount takes in the size of s, if it fits. Followers may go on to twice the
// limit, so consumers cannot crowd them out.
func (c *sessionCache) recount(s *session) bool {
	limit, total := c.maxBytes, c.bytes+s.bytes-s.counted
	if s.replica >= 0 {
		limit *= 2
	}
	if limit > 0 && total > limit && s.bytes > s.counted {
		return false
	}
	c.bytes, s.counted = total, s.bytes
	return true
}

func (s *session) claim(req *kmsg.FetchRequest) *kerr.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ended || s.replica != req.ReplicaID:
		return kerr.FetchSessionIDNotFound
	case s.open || req.SessionEpoch != s.nextEpoch:
		return kerr.InvalidFetchSessionEpoch
	case s.byID != (req.Version >= fetchByID):
		return kerr.FetchSessionTopicIDError
	}
	s.open, s.nextEpoch = true, nextSessionEpoch(s.nextEpoch)
	return nil
}

func nextSessionEpoch(epoch int32) int32 {
	if epoch == math.MaxInt32 {
		return 1
	}
	return epoch + 1
}

// admit gives s an id, if there is room or room can be made.
func (c *sessionCache) admit(s *session, settings *config.Broker) {
	if c.tryAdd(s, settings) {
		return
	}
	if victim := c.victimFor(s); victim != nil {
		c.drop(victim)
		c.tryAdd(s, settings)
	}
}

func (c *sessionCache) tryAdd(s *session, settings *config.Broker) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count >= settings.FetchSessionSlots || !c.recount(s) {
		return false
	}
	for taken := true; taken; _, taken = c.sessions.get(s.id) {
		s.id = 1 + rand.Int32N(math.MaxInt32)
	}
	s.nextEpoch = 1
	c.sessions.put(s.id, s)
	c.count++
	return true
}

// victimFor prefers an abandoned session. Failing that, a follower takes a
// consumer's place.
func (c *sessionCache) victimFor(newcomer *session) *session {
	var consumer *session
	now := time.Now()
	for s := range c.sessions.values() {
		if s.unusedFor(now) > evictableAfter {
			return s
		}
		if s.replica < 0 && newcomer.replica >= 0 {
			consumer = s
		}
	}
	return consumer
}

func (c *sessionCache) expire(now time.Time) {
	for s := range c.sessions.values() {
		if s.unusedFor(now) > expiredAfter {
			c.drop(s)
		}
	}
}

func (s *session) unusedFor(now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open {
		return 0
	}
	return now.Sub(s.lastUsed)
}

func (c *sessionCache) drop(s *session) {
	c.mu.Lock()
	held, _ := c.sessions.get(s.id)
	if held == s {
		c.sessions.remove(s.id)
		c.count--
		c.bytes -= s.counted
	}
	c.mu.Unlock()
	if held == s {
		s.end()
	}
}
