package transport

import (
	"context"
	"time"
)

// maxHold is how long a response may wait for those of the requests that were read with
// its own. A client that gets them together sends its next requests together, and those
// then share system calls, fetches and fsyncs.
const maxHold = 5 * time.Millisecond

// Pending is a response that may not be ready yet.
type Pending interface {
	// Progress returns nil if the response is ready, and otherwise a channel that is
	// closed when it may be.
	Progress() <-chan struct{}
	// Deadline is when Finish is called, ready or not.
	Deadline() time.Time
	// Finish appends the response's frame to dst. It is the last call.
	Finish(dst []byte) []byte
}

// queued is a response in the pipeline, with its reserved memory.
type queued struct {
	Pending
	reserved reservation
	// followed means that the next request was read with this one.
	followed bool
}

// Pipeline queues a response, to be sent in request order once it is ready. It
// returns at once, so that the next request can be read, unless the queue is full.
func (c *Conn) Pipeline(response Pending) error {
	if c.pending.Load() == 0 && response.Progress() == nil {
		c.out.finish(response)
		return c.out.flushIfFull()
	}
	if c.queue == nil {
		c.queue = make(chan queued, max(c.server.opts.PipelineDepth-1, 0))
		c.sender.Go(c.sendResponses)
	}
	c.drained.Add(1)
	c.pending.Add(1)
	next := queued{response, c.takeReservation(), len(c.in.unread()) > 0}
	c.pipelinedBytes.Add(next.reserved.bytes)
	c.queue <- next
	if c.server.opts.PipelineDepth <= 1 {
		c.drained.Wait()
	}
	return context.Cause(c.ctx)
}

// sendResponses combines responses that are ready together, or nearly, into one write.
func (c *Conn) sendResponses() {
	flush := func(write func() error) {
		if err := write(); err != nil {
			c.abort(err)
		}
	}
	timer, hold := time.NewTimer(0), false
	for response := range c.queue {
		if hold {
			c.await(response, timer, c.out.readyAt.Add(maxHold))
		}
		if response.Progress() != nil {
			flush(c.out.Flush)
			c.await(response, timer, response.Deadline())
		}
		c.out.finish(response.Pending)
		if len(c.queue) == 0 {
			flush(c.out.Flush)
		} else {
			flush(c.out.flushIfFull)
		}
		hold = response.followed && c.out.pipelined > 0
		c.server.work.release(c, response.reserved.charged)
		c.pipelinedBytes.Add(-response.reserved.bytes)
		c.pending.Add(-1)
		c.drained.Done()
	}
}

// await returns once the response is ready, the time has come, or the connection has ended.
func (c *Conn) await(response Pending, timer *time.Timer, until time.Time) {
	defer timer.Stop()
	for progress := response.Progress(); progress != nil; progress = response.Progress() {
		timer.Reset(time.Until(until))
		select {
		case <-progress:
		case <-timer.C:
			return
		case <-c.ctx.Done():
			return
		}
	}
}

// Drain waits until every earlier response is sent, and returns the output for
// the handler to write its own to. A request that is not pipelined calls it
// before doing anything, so that it sees the effects of those before it.
func (c *Conn) Drain() (*Output, error) {
	c.drained.Wait()
	if err := c.out.Flush(); err != nil {
		return nil, err
	}
	return &c.out, context.Cause(c.ctx)
}

// flushBeforeWaiting sends the responses that were buffered because more requests
// had already been read.
func (c *Conn) flushBeforeWaiting() error {
	if c.pending.Load() > 0 {
		return nil
	}
	return c.out.Flush()
}
