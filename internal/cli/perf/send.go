package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

// A sender is one run of the producer.
type sender struct {
	*producer
	client *kgo.Client
	tally  *tally
	idle   sync.Pool // of *envelope
}

// An envelope carries one record after another, so that sending allocates nothing.
type envelope struct {
	record kgo.Record
	sent   time.Time
	done   func(*kgo.Record, error)
}

func (p *producer) run(ctx context.Context, s *clientcmd.Session) error {
	if err := s.AwaitTopic(ctx, p.topic, true, p.writing.MaxBlock); err != nil {
		return err
	}
	metrics := new(metrics)
	client, err := s.NewClient(append(p.writing.Options, kgo.WithHooks(metrics))...)
	if err != nil {
		return fmt.Errorf("the client settings do not fit together: %w", err)
	}
	defer client.Close()
	if err := p.identify(ctx, client); err != nil {
		return err
	}
	p.payloads.of(0) // so that making them is not timed

	// After a signal, the records under way are still waited for.
	sending, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	run := &sender{producer: p, client: client, tally: newTally(s.Output, time.Now())}
	var watching sync.WaitGroup
	watching.Go(func() { run.tally.watch(sending, p.writing.Delivery+p.writing.Linger, giveUp) })
	err = run.sendAll(ctx, sending)
	err = cmp.Or(context.Cause(sending), err)
	giveUp(nil)
	watching.Wait()

	result, failures := run.tally.finish(time.Now())
	result.print(s.Output)
	if p.printMetrics {
		result.Metrics = metrics.ofProducer(p.clientID, result)
		result.Metrics.print(s.Output)
	}
	s.Report(result)
	if left := p.records - result.Records - result.Failed; err == nil && left > 0 {
		err = fmt.Errorf("interrupted, with %d of %d records not sent", left, p.records)
	}
	return errors.Join(append(failures, err)...)
}

// identify gets the producer id before the clock starts.
func (p *producer) identify(ctx context.Context, client *kgo.Client) error {
	if !p.writing.Idempotent {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(p.writing.MaxBlock, time.Second))
	defer cancel()
	if _, _, err := client.ProducerID(ctx); err != nil {
		return fmt.Errorf("cannot get a producer id: %w", err)
	}
	return nil
}

// sendAll stops early when ctx ends, and stops waiting when sending does.
func (s *sender) sendAll(ctx, sending context.Context) error {
	var opened time.Time // when the open transaction began
	for i := int64(0); i < s.records && ctx.Err() == nil && sending.Err() == nil; i++ {
		now := time.Now()
		if s.transactional() && opened.IsZero() {
			if err := s.client.BeginTransaction(); err != nil {
				return fmt.Errorf("cannot begin a transaction: %w", err)
			}
			opened = now
		}
		s.send(sending, s.payloads.of(i), now)
		if s.transactional() && (now.Sub(opened) >= millis(s.transactionMillis) || s.tally.hasFailed.Load()) {
			if err := s.endTransaction(sending); err != nil {
				return err
			}
			opened = time.Time{}
		}
		if s.throughput > 0 && i+1 < s.records {
			s.pace(ctx, sending, float64(i+1)/s.throughput-now.Sub(s.tally.began).Seconds())
		}
	}
	if !opened.IsZero() {
		return s.endTransaction(sending)
	}
	return s.client.Flush(sending)
}

func (s *sender) send(ctx context.Context, value []byte, now time.Time) {
	e, ok := s.idle.Get().(*envelope)
	if !ok {
		e = new(envelope)
		e.done = func(r *kgo.Record, err error) {
			s.tally.settle(len(r.Value), e.sent, time.Now(), err)
			s.idle.Put(e)
		}
	}
	e.record, e.sent = kgo.Record{Value: value, Timestamp: now}, now
	s.tally.offered.Add(1)
	s.client.Produce(ctx, &e.record, e.done)
}

// pace waits while the run is ahead of its rate. Shorter sleeps than a
// millisecond would cost more than the records.
func (s *sender) pace(ctx, sending context.Context, secondsAhead float64) {
	if secondsAhead < 1e-3 {
		return
	}
	select {
	case <-time.After(time.Duration(min(secondsAhead, 1e9) * float64(time.Second))):
	case <-ctx.Done():
	case <-sending.Done():
	}
}

// endTransaction commits, or aborts if a record has failed.
func (s *sender) endTransaction(ctx context.Context) error {
	if err := s.client.Flush(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, max(s.writing.MaxBlock, time.Second))
	defer cancel()
	if s.tally.hasFailed.Load() {
		if err := s.client.EndTransaction(ctx, kgo.TryAbort); err != nil {
			return fmt.Errorf("cannot abort the last transaction: %w", err)
		}
		return errors.New("the last transaction was aborted")
	}
	if err := s.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("cannot commit the last transaction: %w", err)
	}
	return nil
}
