package replica

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore"
)

const (
	// The first versions of Fetch whose senders know of these things.
	fetchWithStorageError = 6
	fetchWithZstd         = 10

	// maxConvertedBytes bounds a fetch whose records pass through memory.
	maxConvertedBytes = 8 << 20
)

// result builds the response from the last pass, and leaves due only the
// entries that the next request must visit.
func (f *fetch) result() *FetchResult {
	s, resp := f.session, kmsg.NewPtrFetchResponse()
	resp.Version, resp.SessionID = f.req.Version, s.idIfAlive()
	out := &FetchResult{Response: resp, slices: make([]logstore.Slice, 0, len(s.due))}
	// Every topic's partitions are a window on this one array.
	partitions := make([]kmsg.FetchResponseTopicPartition, 0, len(s.due))

	var served []*sessionEntry
	stillDue := s.due[:0]
	for i, entry := range s.due {
		r := &f.reads[i]
		if entry.forgotten {
			continue
		}
		hasRecords := r.slice.Len() > 0
		if isFullFetch(f.req) || entry.isNews(r) {
			partitions = append(partitions, f.partitionResponse(entry, r))
			out.add(entry.key, partitions, r.slice)
		}
		entry.due = r.err != nil || r.revisit || r.diverged || r.preferred >= 0 || hasRecords
		switch {
		case !entry.due:
		case hasRecords:
			served = append(served, entry)
		default:
			stillDue = append(stillDue, entry)
		}
	}
	// Those that the byte limit left empty go first next time.
	stillDue = append(stillDue, served...)
	clear(s.due[len(stillDue):])
	s.due = stillDue
	return out
}

// add enters the last of partitions in the response.
func (f *FetchResult) add(key entryKey, partitions []kmsg.FetchResponseTopicPartition, slice logstore.Slice) {
	topics := f.Response.Topics
	last := len(topics) - 1
	if last < 0 || topics[last].Topic != key.topic || topics[last].TopicID != key.topicID {
		t := kmsg.NewFetchResponseTopic()
		t.Topic, t.TopicID = key.topic, key.topicID
		topics, last = append(topics, t), last+1
		f.firstOf = append(f.firstOf, len(f.slices))
	}
	topics[last].Partitions = partitions[f.firstOf[last]:]
	f.Response.Topics, f.slices = topics, append(f.slices, slice)
}

func (e *sessionEntry) isNews(r *read) bool {
	return r.err != nil || r.slice.Len() > 0 || r.diverged || r.preferred >= 0 ||
		r.offsets.HighWatermark != e.told.highWatermark || r.offsets.LastStable != e.told.lastStable || r.offsets.Start != e.told.start
}

// partitionResponse returns the entry's part of the response, and notes it as told.
func (f *fetch) partitionResponse(entry *sessionEntry, r *read) kmsg.FetchResponseTopicPartition {
	part := kmsg.NewFetchResponseTopicPartition()
	part.Partition = entry.key.index
	if r.err == nil && f.req.Version < fetchWithZstd {
		part.RecordBatches, r.err = f.maybeDownConvert(entry, r)
	}
	if r.err != nil {
		if f.req.Version < fetchWithStorageError && errors.Is(r.err, kerr.KafkaStorageError) {
			r.err = kerr.NotLeaderForPartition
		}
		r.drop()
		part.ErrorCode, part.HighWatermark, entry.told.highWatermark = apierr.Code(r.err), -1, -1
		return part
	}

	part.HighWatermark, part.LastStableOffset, part.LogStartOffset = r.offsets.HighWatermark, r.offsets.LastStable, r.offsets.Start
	entry.told.highWatermark, entry.told.lastStable, entry.told.start = part.HighWatermark, part.LastStableOffset, part.LogStartOffset
	part.PreferredReadReplica = r.preferred
	if r.diverged {
		part.DivergingEpoch.Epoch, part.DivergingEpoch.EndOffset = r.epochEnd.Epoch, r.epochEnd.EndOffset
		entry.told.highWatermark = -1 // of no use to the fetcher until it has truncated
	}
	if f.req.IsolationLevel == readCommitted && f.session.replica < 0 {
		aborted := r.slice.Aborted()
		part.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(aborted))
		for i, txn := range aborted {
			part.AbortedTransactions[i].ProducerID, part.AbortedTransactions[i].FirstOffset = txn.ProducerID, txn.FirstOffset
		}
	}
	return part
}

func (r *read) drop() {
	r.slice.Release()
	r.slice = logstore.Slice{}
}

// magicFor returns the newest message format that a version of Fetch can
// carry, if that is an old one.
func magicFor(fetchVersion int16) (magic int8, converts bool) {
	return int8(fetchVersion / 2), fetchVersion < 4
}

// maybeDownConvert refuses what the client could not read, and converts the
// records if it needs an old format.
func (f *fetch) maybeDownConvert(entry *sessionEntry, r *read) ([]byte, error) {
	p := entry.partition
	settings := p.settings.Load()
	if settings.Compression == "zstd" {
		return nil, apierr.New(kerr.UnsupportedCompressionType, "%s is compressed with zstd, which needs Fetch version %d", p.id, fetchWithZstd)
	}
	magic, converts := magicFor(f.req.Version)
	if !converts {
		return nil, nil
	}
	if !settings.DownConversion {
		return nil, apierr.New(kerr.UnsupportedVersion, "message.downconversion.enable is off for %s", p.id)
	}
	return downConvert(p.log, r, entry.want, magic)
}

// downConvert reads on past batches that an old format has no room for, such as
// transaction markers. Its client could not get past them by itself.
func downConvert(log *logstore.Log, r *read, want position, magic int8) ([]byte, error) {
	for r.slice.Len() > 0 {
		more := r.slice.More()
		batches, err := r.slice.AppendTo(nil)
		r.drop()
		if err != nil {
			return nil, err
		}
		messages, err := record.DownConvert(nil, batches, magic, want.offset)
		if err != nil || len(messages) > 0 || !more {
			return messages, err
		}
		before := want.offset
		for batch, rest, err := record.Next(batches); err == nil; batch, rest, err = record.Next(rest) {
			want.offset = batch.LastOffset() + 1
		}
		if want.offset <= before {
			break
		}
		next := logstore.ReadOptions{Offset: want.offset, MaxBytes: len(batches), AtLeastOne: true, Isolation: logstore.ToHighWatermark}
		if r.slice, err = log.Read(next); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
