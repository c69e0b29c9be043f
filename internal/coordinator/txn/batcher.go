package txn

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	// maxRequestsInFlight, to one broker, lets transactions pass one that waits
	// for a slow partition. It also leaves most of the Caller's connections to
	// others, such as the ISR change that would end that wait.
	maxRequestsInFlight = 4

	// maxRequestPartitions closes a request to further transactions.
	maxRequestPartitions = 10_000
)

// refusals holds an error for each partition that failed. Nil means none did.
type refusals = map[topic.Partition]error

func refuseAll(partitions []topic.Partition, err error) refusals {
	if err == nil {
		return nil
	}
	refused := make(refusals, len(partitions))
	for _, tp := range partitions {
		refused[tp] = err
	}
	return refused
}

// errand is one transaction's share of a request to another broker.
type errand struct {
	transactionalID string
	producer        producer
	partitions      []topic.Partition // sorted

	// Only markers have these.
	commit           bool
	coordinatorEpoch int32
}

// exchange sends one request for errands, and returns the outcome of each.
type exchange func(ctx context.Context, broker int32, errands []errand) ([]refusals, error)

// batcher sends an errand at once if it can, and otherwise together with all
// that queue up for the same broker. Its queues are as long as there are
// goroutines waiting for an outcome.
type batcher struct {
	exchange exchange
	open     context.Context
	stop     context.CancelFunc
	senders  sync.WaitGroup

	mu     sync.Mutex
	queues map[int32]*queue
}

type queue struct {
	waiting []queued
	senders int
}

type queued struct {
	errand
	ctx     context.Context
	outcome chan refusals
}

func newBatcher(exchange exchange) *batcher {
	b := &batcher{exchange: exchange, queues: make(map[int32]*queue)}
	b.open, b.stop = context.WithCancel(context.Background())
	return b
}

func (b *batcher) close() {
	b.mu.Lock()
	b.stop()
	b.mu.Unlock()
	b.senders.Wait()
}

// submit queues e, and returns the function that waits for its outcome. An
// errand whose ctx has ended is not sent.
func (b *batcher) submit(ctx context.Context, broker int32, e errand) (await func() refusals) {
	outcome := make(chan refusals, 1)
	b.enqueue(broker, queued{errand: e, ctx: ctx, outcome: outcome})
	return func() refusals {
		select {
		case refused := <-outcome:
			return refused
		case <-ctx.Done():
		case <-b.open.Done():
		}
		return refuseAll(e.partitions, apierr.New(kerr.NetworkException, "stopped waiting for broker %d", broker))
	}
}

func (b *batcher) enqueue(broker int32, item queued) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Err() != nil {
		return
	}
	q, ok := b.queues[broker]
	if !ok {
		q = new(queue)
		b.queues[broker] = q
	}
	q.waiting = append(q.waiting, item)
	if q.senders < maxRequestsInFlight {
		q.senders++
		b.senders.Go(func() { b.drain(broker, q) })
	}
}

func (b *batcher) drain(broker int32, q *queue) {
	for batch := b.take(q); len(batch) > 0; batch = b.take(q) {
		errands := make([]errand, len(batch))
		for i, item := range batch {
			errands[i] = item.errand
		}
		outcomes, err := b.exchange(b.open, broker, errands)
		for i, item := range batch {
			if err != nil {
				item.outcome <- refuseAll(item.partitions, apierr.New(kerr.NetworkException, "no answer from broker %d: %w", broker, err))
			} else {
				item.outcome <- outcomes[i]
			}
		}
	}
}

// take returns the next request's errands, or retires the sender. Answers are
// matched by transactional id or by producer id, so a request repeats neither.
func (b *batcher) take(q *queue) (batch []queued) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var (
		later       []queued
		partitions  int
		ids         = make(map[string]bool)
		producerIDs = make(map[int64]bool)
	)
	for _, item := range q.waiting {
		switch {
		case item.ctx.Err() != nil || b.open.Err() != nil:
		case partitions >= maxRequestPartitions || ids[item.transactionalID] || producerIDs[item.producer.id]:
			later = append(later, item)
		default:
			ids[item.transactionalID], producerIDs[item.producer.id] = true, true
			batch, partitions = append(batch, item), partitions+len(item.partitions)
		}
	}
	if q.waiting = later; len(batch) == 0 {
		q.senders--
	}
	return batch
}

// answers holds the error codes of a response, under a key that tells its
// errands apart.
type answers[K comparable] map[K]map[topic.Partition]int16

func (a answers[K]) note(key K, tp topic.Partition, code int16) {
	if a[key] == nil {
		a[key] = make(map[topic.Partition]int16)
	}
	a[key][tp] = code
}

// outcome takes a partition that the response does not mention for a failure.
func (a answers[K]) outcome(key K, partitions []topic.Partition) (refused refusals) {
	for _, tp := range partitions {
		code, answered := a[key][tp]
		err := kerr.ErrorForCode(code)
		if !answered {
			err = apierr.New(kerr.NetworkException, "the response leaves out %s", tp)
		}
		if err != nil {
			refused = refuse(refused, tp, err)
		}
	}
	return refused
}

func refuse(refused refusals, tp topic.Partition, err error) refusals {
	if refused == nil {
		refused = make(refusals)
	}
	refused[tp] = err
	return refused
}
