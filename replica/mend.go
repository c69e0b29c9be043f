package replica

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/logstore"
	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

const (
	// mendRetry is how soon the replicas are asked again if one has not answered.
	mendRetry = 500 * time.Millisecond
	// lostRetry is how often they are asked for lost records, in case one has got them back.
	lostRetry = 10 * time.Minute
	// lostCheck is how soon their bytes go, once they are below the log start offset.
	lostCheck = 15 * time.Second
)

// runMending replaces the damaged records of this broker's logs with other replicas' copies.
func (m *Manager) runMending() {
	logged := make(map[topic.Partition]string)
	for lostAskedAt := time.Now(); ; {
		wait, askForLost := config.Forever, time.Since(lostAskedAt) >= lostRetry
		if askForLost {
			lostAskedAt = time.Now()
		}
		failures := make(map[topic.Partition]string)
		for _, d := range m.opts.Store.Damage() {
			if wait = min(wait, lostCheck); d.Lost && d.First < d.Next && !askForLost {
				continue
			}
			if err := m.mend(d); err != nil && m.ctx.Err() == nil {
				if _, known := logged[d.Partition]; !known {
					m.log.Warn("cannot mend damaged records yet; trying again", "partition", d.Partition, "from_offset", d.First, "error", err)
				}
				wait, failures[d.Partition] = mendRetry, err.Error()
			}
		}
		logged = failures
		if m.mendErrors.Store(&failures); !wake.On(m.ctx, m.opts.Store.DamageFound(), wait) {
			return
		}
	}
}

// MendError says why a partition's damage could not be mended at the latest try, or is empty.
func (m *Manager) MendError(id topic.Partition) string {
	if failures := m.mendErrors.Load(); failures != nil {
		return (*failures)[id]
	}
	return ""
}

// mend gives records up only when every other replica has said that it lacks them, or is
// down and being removed.
func (m *Manager) mend(d logstore.Damage) error {
	p, err := m.acquire(d.Partition, anyEpoch, anyReplica)
	if err != nil {
		return err
	}
	role := p.role
	p.roleMu.RUnlock()
	defer p.Notify(fetchsession.StateChanged)
	if d.First == d.Next {
		return d.Mend(nil, 0)
	}
	var unanswered error
	afresh := false
	for _, peer := range m.sourcesOfCopy(role) {
		switch err := p.mendFrom(peer, role, d); {
		case err == nil:
			return nil
		case errors.Is(err, logstore.ErrNoCopy), !m.alive(peer) && slices.Contains(role.Removing, peer):
		default:
			unanswered = fmt.Errorf("the copy of broker %d: %w", peer, err)
			afresh = afresh || peer == role.Leader && errors.Is(err, logstore.ErrCopyExpired)
		}
		// Skipping records that are not committed yet would get them acknowledged.
		if d.Next > p.log.Offsets().HighWatermark && p.handOver(peer) {
			unanswered = errors.New("they are not committed, so another replica should lead")
		}
	}
	if fetching := p.fetchState.Load(); afresh && fetching != nil && fetching.Fetcher().Leader == role.Leader {
		fetching.StartAfreshFor(d)
	}
	if unanswered != nil {
		return unanswered
	}
	return d.GiveUp()
}

// sourcesOfCopy returns the other replicas: the leader, then the ISR, then the rest.
func (m *Manager) sourcesOfCopy(role metadata.Role) (peers []int32) {
	for _, id := range slices.Concat([]int32{role.Leader}, role.ISR, role.Replicas) {
		if id >= 0 && id != m.opts.BrokerID && !slices.Contains(peers, id) {
			peers = append(peers, id)
		}
	}
	return peers
}

// mendFrom hands the leadership over if the peer has a copy, even if that cannot be written here.
func (p *partition) mendFrom(peer int32, role metadata.Role, d logstore.Damage) error {
	if !p.m.alive(peer) {
		return errors.New("the broker is down")
	}
	theirs, err := p.m.fetchers.ReadCopy(p.m.ctx, peer, role, d.First)
	if errors.Is(err, logstore.ErrNoCopy) && d.First < d.Next-1 {
		// Its log may start within the damaged batch, after a DeleteRecords that did not reach this replica.
		theirs, err = p.m.fetchers.ReadCopy(p.m.ctx, peer, role, d.Next-1)
		if first, _, malformed := record.Next(theirs.Batches); err == nil && (malformed != nil || first.Header().BaseOffset > d.First) {
			err = logstore.ErrNoCopy
		}
	}
	if err != nil {
		return err
	}
	if err = d.Mend(theirs.Batches, theirs.ResumeOffset); !errors.Is(err, logstore.ErrNoCopy) {
		p.handOver(peer)
	}
	return err
}

// handOver reports whether this broker leads with peer in its ISR. If so, it asks for another
// leader, since its disk has returned wrong bytes. Kafka's controller ignores the request.
func (p *partition) handOver(peer int32) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state != leading || !p.tracker.InISR(peer) {
		return false
	}
	if p.tracker.ProposeHandOver(time.Now()) != nil {
		p.m.alterPartitions.add(p)
	}
	return true
}
