package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

var errInterrupted = errors.New("interrupted to add a partition")

// line is one connection of a fetcher to its leader. Its requests share a context
// and a timer, because garbage costs a broker more the more partitions it has.
type line struct {
	ctx      context.Context
	cut      context.CancelCauseFunc
	patience *time.Timer
	conn     *protocol.Conn // from the first request on
}

func newLine(ctx context.Context) *line {
	l := new(line)
	l.ctx, l.cut = context.WithCancelCause(ctx)
	l.patience = time.AfterFunc(time.Hour, func() { l.cut(context.DeadlineExceeded) })
	l.patience.Stop()
	return l
}

// send returns an error only if the line is of no more use.
func (f *fetcher) send(req kmsg.Request, timeout time.Duration) (resp kmsg.Response, err error) {
	l := f.line
	if l.conn == nil {
		l.conn, err = f.dial(timeout)
	}
	if err == nil {
		l.patience.Reset(timeout)
		resp, err = l.conn.Request(l.ctx, req)
		l.patience.Stop()
	}
	switch cause := context.Cause(l.ctx); {
	case err != nil && errors.Is(cause, errInterrupted):
		return nil, errInterrupted
	case err != nil && errors.Is(cause, context.DeadlineExceeded):
		return nil, fmt.Errorf("no answer within %v: %w", timeout, err)
	}
	return resp, err
}

func (f *fetcher) dial(timeout time.Duration) (*protocol.Conn, error) {
	ctx, cancel := context.WithTimeout(f.line.ctx, timeout)
	defer cancel()
	return f.m.opts.Cluster.Dial(ctx, f.leader)
}

func (f *fetcher) disconnect() {
	if f.line == nil {
		return
	}
	f.line.cut(nil)
	if f.line.conn != nil {
		f.line.conn.Close()
	}
	f.line = nil
}
