package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// maxCallsInFlight bounds a session's goroutines, and its load on the server.
const maxCallsInFlight = 256

var errNoAnswerYet = errors.New("no server has answered")

// session implements znode.Session with a zk.Conn of its own. Left alone, that
// would open a new session after expiry and send its queued calls there; here
// its dialer refuses once life has ended.
type session struct {
	store   *store
	log     *slog.Logger
	conn    *zk.Conn
	watches *watches

	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup
	slots      chan struct{} // one for each call in flight
	hasChroot  atomic.Bool

	mu        sync.Mutex
	id        int64
	link      net.Conn
	connected chan struct{} // closed while there is a connection
	lostAt    time.Time     // zero while there is one
	overdue   bool          // this outage has outlasted the session timeout
	failure   error
	// abandoned has a channel for each write in flight whose caller has left.
	abandoned []<-chan struct{}
}

func newSession(st *store) (*session, error) {
	s := &session{
		store:     st,
		log:       st.options.Logger,
		slots:     make(chan struct{}, maxCallsInFlight),
		connected: make(chan struct{}),
		lostAt:    time.Now(),
		failure:   errNoAnswerYet,
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.watches = newWatches(s)
	s.mu.Lock() // holds callbacks off until s.conn is set
	defer s.mu.Unlock()
	conn, events, err := zk.Connect(st.servers, st.options.SessionTimeout,
		zk.WithDialer(s.dial), zk.WithHostProvider(&hostRing{}), zk.WithMaxBufferSize(st.maxAnswerBytes),
		zk.WithEventCallback(s.onEvent), // the channel drops events
		zk.WithLogInfo(false), zk.WithLogger(slog.NewLogLogger(s.log.Handler(), slog.LevelDebug)))
	if err != nil {
		s.end()
		return nil, err
	}
	s.conn = conn
	s.goroutines.Go(func() {
		s.watches.run()
		s.shutDown(events)
	})
	return s, nil
}

// shutDown tells the server, if it is in reach, and waits for the library to stop.
func (s *session) shutDown(events <-chan zk.Event) {
	s.conn.Close()
	s.hangUp()
	for range events { // closed when the library's last goroutine ends
	}
}

func (s *session) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link != nil {
		_ = s.link.Close() // it may be closed already
	}
}

// dial implements zk.Dialer.
func (s *session) dial(_, address string, _ time.Duration) (net.Conn, error) {
	s.hangUp() // the library leaves the connection open on expiry
	if s.life.Err() != nil {
		return nil, znode.ErrSessionEnded
	}
	deadline := time.Now().Add(s.store.handshakeTimeout())
	ctx, cancel := context.WithDeadline(s.life, deadline)
	defer cancel()
	conn, err := s.store.options.Dial(ctx, address)
	security := s.store.options.Security
	if err == nil && security.TLSHandshake != nil {
		conn, err = security.TLSHandshake(ctx, conn, address)
	}
	if err != nil {
		s.noteFailure(err)
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.life.Err(), conn.SetDeadline(deadline)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if s.id == 0 && errors.Is(s.failure, errNoAnswerYet) {
		s.failure = fmt.Errorf("%s %w", address, errSilent)
	}
	s.link = &link{Conn: conn, maxAnswerBytes: s.store.maxAnswerBytes, security: security, broken: s.noteFailure}
	return s.link, nil
}

// noteFailure keeps the cause for messages, and says so once when an outage
// outlasts the session timeout. Only the server may declare the session over:
// an ensemble that was down keeps its sessions, and were every broker to drop
// its own, the whole cluster would seem to die at once.
func (s *session) noteFailure(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.id == 0 && errors.Is(s.failure, errRejected) {
		return
	}
	if s.failure = cause; s.id == 0 && errors.Is(cause, errRejected) {
		s.end()
	}
	if s.id == 0 || s.overdue || s.lostAt.IsZero() || s.life.Err() != nil {
		return
	}
	if s.overdue = time.Since(s.lostAt) > s.store.options.SessionTimeout; s.overdue {
		s.log.Error("ZooKeeper has been out of reach for longer than the session timeout; still trying",
			"zookeeper", s.store.options.Connect, "error", cause)
	}
}

func (s *session) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// onEvent runs on the library's goroutines, and must not block.
func (s *session) onEvent(event zk.Event) {
	if event.Type != zk.EventSession {
		s.watches.fired(event)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.life.Err() != nil:
	case event.State == zk.StateExpired:
		s.end()
	case event.State == zk.StateHasSession && !s.lostAt.IsZero():
		if s.id != 0 {
			s.log.Info("reconnected to ZooKeeper", "server", event.Server, "after", time.Since(s.lostAt).Round(time.Millisecond))
		}
		s.id, s.lostAt, s.overdue = s.conn.SessionID(), time.Time{}, false
		close(s.connected)
	case event.State == zk.StateDisconnected && s.lostAt.IsZero():
		s.log.Warn("lost the connection to ZooKeeper", "server", event.Server, "error", s.failure)
		s.lostAt, s.connected = time.Now(), make(chan struct{})
		s.watches.lost()
	}
}

func (s *session) awaitConnection(ctx context.Context) error {
	s.mu.Lock()
	connected := s.connected
	s.mu.Unlock()
	return s.await(ctx, connected)
}

// await waits for done to close, for as long as ctx and the session last.
func (s *session) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-s.life.Done():
		return znode.ErrSessionEnded
	case <-ctx.Done():
		return ctx.Err()
	}
}

// start runs call, which has no deadline, on a goroutine once there is a
// connection. An error means that it never ran.
func (s *session) start(ctx context.Context, call func()) (done <-chan struct{}, err error) {
	if err := s.awaitConnection(ctx); err != nil {
		return nil, err
	}
	select {
	case s.slots <- struct{}{}:
	case <-s.life.Done():
		return nil, znode.ErrSessionEnded
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.mu.Lock() // orders this goroutine's start before Close's wait
	defer s.mu.Unlock()
	if err = ctx.Err(); s.life.Err() != nil {
		err = znode.ErrSessionEnded
	}
	if err != nil {
		<-s.slots
		return nil, err
	}
	finished := make(chan struct{})
	s.goroutines.Go(func() {
		call()
		<-s.slots
		close(finished)
	})
	return finished, nil
}

// unanswered reports whether err means that no answer came, and draws the
// consequence for the session.
func (s *session) unanswered(err error) bool {
	switch {
	case errors.Is(err, zk.ErrSessionExpired):
		s.end()
		return true
	case errors.Is(err, zk.ErrSessionMoved):
		s.hangUp()
		return true
	default:
		return errors.Is(err, zk.ErrConnectionClosed) || errors.Is(err, zk.ErrClosing) || errors.Is(err, zk.ErrNoServer)
	}
}

// repeat makes a call that is safe to repeat, until it is answered. The caller
// may read what call wrote only if the error is nil.
func (s *session) repeat(ctx context.Context, call func() error) error {
	for {
		var answer error
		done, err := s.start(ctx, func() { answer = call() })
		if err == nil {
			err = s.await(ctx, done)
		}
		if err != nil {
			return err
		}
		if !s.unanswered(answer) {
			return answer
		}
	}
}

// ID implements znode.Session.
func (s *session) ID() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id
}

// Done implements znode.Session.
func (s *session) Done() <-chan struct{} { return s.life.Done() }

// Close implements znode.Session. If ZooKeeper is out of reach, the ephemeral
// nodes stay until the session expires there.
func (s *session) Close() error {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.goroutines.Wait()
	s.store.forget(s)
	return nil
}

// translate turns the server's refusal into the seam's.
func (s *session) translate(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return znode.ErrNoNode
	case errors.Is(err, zk.ErrNodeExists):
		return znode.ErrNodeExists
	case errors.Is(err, zk.ErrBadVersion):
		return znode.ErrBadVersion
	case errors.Is(err, zk.ErrNotEmpty):
		return znode.ErrNotEmpty
	case errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return znode.ErrEphemeralParent
	case errors.Is(err, zk.ErrNoAuth):
		return errors.New("ZooKeeper's ACL denies access to this broker's identity: its JAAS Client login, its certificate or klamm.zookeeper.digest")
	case errors.Is(err, zk.ErrNothing):
		return fmt.Errorf("ZooKeeper's answer is above the limit of %d bytes", s.store.maxAnswerBytes)
	default:
		return err
	}
}
