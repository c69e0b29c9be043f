package fetcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

var errInterrupted = errors.New("interrupted to add a partition")

// connection is a fetcher's connection to its leader. Its requests share a
// context and a timer, because allocations cost a broker more the more
// partitions it has.
type connection struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout *time.Timer
	socket  *protocol.Conn // nil until the first request
	// greeted is set once takesSyncReports is known.
	greeted, takesSyncReports bool
}

func newConnection(ctx context.Context) *connection {
	c := new(connection)
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.timeout = time.AfterFunc(time.Hour, func() { c.cancel(context.DeadlineExceeded) })
	c.timeout.Stop()
	return c
}

// greet finds out, once for each connection, whether the leader takes sync reports.
func (f *fetcher) greet() (err error) {
	if c := f.conn; !c.greeted {
		c.takesSyncReports, err = f.sendSyncReport(c, nil)
		c.greeted = err == nil
	}
	return err
}

func (f *fetcher) send(req kmsg.Request, timeout time.Duration) (kmsg.Response, error) {
	return f.sendOn(f.conn, req, timeout)
}

// sendOn returns an error only if the connection can no longer be used.
func (f *fetcher) sendOn(c *connection, req kmsg.Request, timeout time.Duration) (resp kmsg.Response, err error) {
	if c.socket == nil {
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		c.socket, err = f.m.Cluster.Dial(ctx, f.leader)
		cancel()
	}
	if err == nil {
		c.timeout.Reset(timeout)
		resp, err = c.socket.Request(c.ctx, req)
		c.timeout.Stop()
	}
	switch cause := context.Cause(c.ctx); {
	case err != nil && errors.Is(cause, errInterrupted):
		return nil, errInterrupted
	case err != nil && errors.Is(cause, context.DeadlineExceeded):
		return nil, fmt.Errorf("no response within %v: %w", timeout, err)
	}
	return resp, err
}

func (c *connection) close() {
	c.cancel(nil)
	if c.socket != nil {
		c.socket.Close()
	}
}
