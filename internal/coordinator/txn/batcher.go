package txn

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	// maxRequestsInFlight is per broker. More than one lets transactions pass a request
	// that waits for a slow partition. A low limit leaves most of the Caller's
	// connections for other requests, such as the ISR shrink that would end that wait.
	maxRequestsInFlight = 4

	// maxRequestPartitions is the size at which a request takes no more transactions.
	maxRequestPartitions = 10_000
)

// partitionErrors holds an error for each partition that failed. Nil means none did.
type partitionErrors = map[topic.Partition]error

func failAll(partitions []topic.Partition, err error) partitionErrors {
	if err == nil {
		return nil
	}
	errs := make(partitionErrors, len(partitions))
	for _, tp := range partitions {
		errs[tp] = err
	}
	return errs
}

// item is one transaction's part of a request to another broker.
type item struct {
	transactionalID string
	producer        producer
	partitions      []topic.Partition // sorted

	// Only markers have these.
	commit           bool
	coordinatorEpoch int32
}

// sendFunc sends one request for items, and returns the errors of each.
type sendFunc func(ctx context.Context, broker int32, items []item) ([]partitionErrors, error)

// batcher sends an item at once if it can, and otherwise in one request with the
// others that queue for the same broker. Each queued item has a goroutine waiting
// for it, which bounds the queues.
type batcher struct {
	send    sendFunc
	ctx     context.Context
	cancel  context.CancelFunc
	senders sync.WaitGroup

	mu     sync.Mutex
	queues map[int32]*queue
}

type queue struct {
	waiting []queuedItem
	senders int
}

type queuedItem struct {
	item
	ctx    context.Context
	result chan partitionErrors
}

func newBatcher(send sendFunc) *batcher {
	b := &batcher{send: send, queues: make(map[int32]*queue)}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *batcher) close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.senders.Wait()
}

// submit queues an item, and returns the function that waits for its result. An item
// whose ctx has ended is not sent.
func (b *batcher) submit(ctx context.Context, broker int32, it item) (await func() partitionErrors) {
	result := make(chan partitionErrors, 1)
	b.enqueue(broker, queuedItem{item: it, ctx: ctx, result: result})
	return func() partitionErrors {
		select {
		case errs := <-result:
			return errs
		case <-ctx.Done():
		case <-b.ctx.Done():
		}
		return failAll(it.partitions, apierr.New(kerr.NetworkException, "stopped waiting for broker %d", broker))
	}
}

func (b *batcher) enqueue(broker int32, waiter queuedItem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return
	}
	q, ok := b.queues[broker]
	if !ok {
		q = new(queue)
		b.queues[broker] = q
	}
	q.waiting = append(q.waiting, waiter)
	if q.senders < maxRequestsInFlight {
		q.senders++
		b.senders.Go(func() { b.drain(broker, q) })
	}
}

func (b *batcher) drain(broker int32, q *queue) {
	for batch := b.take(q); len(batch) > 0; batch = b.take(q) {
		items := make([]item, len(batch))
		for i, waiter := range batch {
			items[i] = waiter.item
		}
		results, err := b.send(b.ctx, broker, items)
		for i, waiter := range batch {
			if err != nil {
				waiter.result <- failAll(waiter.partitions, apierr.New(kerr.NetworkException, "no response from broker %d: %w", broker, err))
			} else {
				waiter.result <- results[i]
			}
		}
	}
}

// take returns the next request's items. If there are none, the sender must exit.
// Responses are matched by transactional id or producer id, so a request repeats
// neither.
func (b *batcher) take(q *queue) (batch []queuedItem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var (
		later       []queuedItem
		partitions  int
		ids         = make(map[string]bool)
		producerIDs = make(map[int64]bool)
	)
	for _, waiter := range q.waiting {
		switch {
		case waiter.ctx.Err() != nil || b.ctx.Err() != nil:
		case partitions >= maxRequestPartitions || ids[waiter.transactionalID] || producerIDs[waiter.producer.id]:
			later = append(later, waiter)
		default:
			ids[waiter.transactionalID], producerIDs[waiter.producer.id] = true, true
			batch, partitions = append(batch, waiter), partitions+len(waiter.partitions)
		}
	}
	if q.waiting = later; len(batch) == 0 {
		q.senders--
	}
	return batch
}

// responseCodes holds the error codes of a response, by a key that identifies the item.
type responseCodes[K comparable] map[K]map[topic.Partition]int16

func (rc responseCodes[K]) add(key K, tp topic.Partition, code int16) {
	if rc[key] == nil {
		rc[key] = make(map[topic.Partition]int16)
	}
	rc[key][tp] = code
}

// errorsFor treats a partition that the response omits as failed.
func (rc responseCodes[K]) errorsFor(key K, partitions []topic.Partition) (errs partitionErrors) {
	for _, tp := range partitions {
		code, listed := rc[key][tp]
		err := kerr.ErrorForCode(code)
		if !listed {
			err = apierr.New(kerr.NetworkException, "the response leaves out %s", tp)
		}
		if err != nil {
			errs = addError(errs, tp, err)
		}
	}
	return errs
}

func addError(errs partitionErrors, tp topic.Partition, err error) partitionErrors {
	if errs == nil {
		errs = make(partitionErrors)
	}
	errs[tp] = err
	return errs
}
