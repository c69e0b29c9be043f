package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// consumerProtocol is the one protocol type whose metadata we look into.
const consumerProtocol = "consumer"

// allowCommit decides whether the sender may commit offsets. A member's commit
// also counts as its heartbeat.
func (g *group) allowCommit(who identity, generation int32, now time.Time) *kerr.Error {
	if generation < 0 && g.phase == empty {
		return nil // a tool, or a consumer that assigns itself partitions
	}
	m, refusal := g.findCurrent(who, generation)
	if refusal != nil {
		return refusal
	}
	if g.phase == syncing {
		return kerr.RebalanceInProgress
	}
	g.renewSession(m, now)
	return nil
}

// allowTransactionalCommit is more lenient, as older producers name no member.
func (g *group) allowTransactionalCommit(who identity, generation int32) *kerr.Error {
	if generation < 0 && (g.phase == empty || who == identity{}) {
		return nil
	}
	_, refusal := g.findCurrent(who, generation)
	return refusal
}

// mayBeReading reports whether a member could be consuming the topic.
func (g *group) mayBeReading(name string) bool {
	_, subscribed := g.subscribed[name]
	return g.phase != empty && (subscribed || g.subscribed == nil)
}

// expired returns the partitions whose offsets have outlived their retention.
func (g *group) expired(retention time.Duration, now time.Time) (partitions []topic.Partition) {
	if g.phase == joining || g.phase == syncing {
		return nil
	}
	for tp, o := range g.offsets.current {
		if g.mayBeReading(tp.Topic) || g.offsets.isStaged(tp) {
			continue
		}
		since := time.UnixMilli(o.committedAt)
		if g.phase == empty && g.protocolType != "" && !g.phaseSince.IsZero() {
			since = g.phaseSince // when the last member left
		}
		if o.expiresAt == none && now.Sub(since) >= retention || o.expiresAt != none && now.UnixMilli() >= o.expiresAt {
			partitions = append(partitions, tp)
		}
	}
	return partitions
}

// noteSubscriptions learns the members' topics, if it can read all their metadata.
func (g *group) noteSubscriptions() {
	g.subscribed = nil
	if g.protocolType != consumerProtocol {
		return
	}
	topics := map[string]struct{}{}
	for _, m := range g.members {
		if !readSubscription(m.metadata(g.protocol), topics) {
			return
		}
	}
	g.subscribed = topics
}

// readSubscription adds a consumer's topics to the set. It reads only the part
// that every version of the metadata begins with.
func readSubscription(metadata []byte, topics map[string]struct{}) bool {
	r := kbin.Reader{Src: metadata}
	r.Int16() // the version
	count := r.ArrayLen()
	for i := int32(0); i < count && r.Ok(); i++ {
		topics[r.String()] = struct{}{}
	}
	r.NullableBytes() // the assignor's own data
	return count >= 0 && r.Ok()
}
