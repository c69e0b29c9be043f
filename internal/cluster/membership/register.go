package membership

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Register makes the broker live, with a new epoch.
// If the broker's id or one of its addresses is registered already,
// that may be left from its own last run, so it waits as long as a dead session can last.
func (m *Member) Register(ctx context.Context, endpoints []endpoint.Endpoint, rack string) error {
	m.registration = znode.Registration{Endpoints: endpoints, Rack: rack}
	return m.withSession(ctx, 2*m.sessionExpiry(), m.register)
}

func (m *Member) register(ctx context.Context, session znode.Session) error {
	ctx, cancel := context.WithCancel(ctx) // ends the watch
	defer cancel()
	// A new session may have found another ZooKeeper at the same address.
	if _, err := m.readClusterID(ctx, session); err != nil {
		return err
	}
	changed, err := znode.WatchChan(ctx, session, znode.BrokerIDsPath, znode.WatchChildren)
	if err != nil {
		return err
	}
	var giveUp <-chan time.Time
	for lastTry := false; ; {
		err := m.tryToRegister(ctx, session)
		conflict, taken := errors.AsType[*conflictError](err)
		switch {
		case !taken:
			return err
		case lastTry:
			return fmt.Errorf("%w, and it has stayed alive for %v; %s", conflict, m.sessionExpiry(), conflict.remedy)
		case giveUp == nil:
			giveUp = time.After(m.sessionExpiry())
			m.log.Warn("waiting for an earlier registration to expire, as it does after a crash", "reason", conflict, "limit", m.sessionExpiry())
		}
		select {
		case <-changed:
		case <-giveUp:
			lastTry = true
		case <-session.Done():
			return znode.ErrSessionEnded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// conflictError says that another registration is in the way.
type conflictError struct{ what, remedy string }

func (e *conflictError) Error() string { return e.what }

func (m *Member) tryToRegister(ctx context.Context, session znode.Session) error {
	// A broker that has served keeps its addresses, whoever else claims them.
	if m.Epoch() == NoEpoch {
		if err := m.checkAddresses(ctx, session); err != nil {
			return err
		}
	}
	path := znode.BrokerPath(m.brokerID)
	for {
		node, err := znode.Lookup(ctx, session, path)
		switch {
		case err != nil:
			return err
		case !node.Exists:
			if node.Stat, err = m.create(ctx, session, path); err == nil {
				m.setRegistered(session, node.Stat)
			}
			if !errors.Is(err, znode.ErrNodeExists) && !errors.Is(err, znode.ErrUnknownOutcome) {
				return err
			}
		case node.Stat.EphemeralOwner == session.ID(): // a write whose answer was lost
			m.setRegistered(session, node.Stat)
			return nil
		case node.Stat.EphemeralOwner != 0 && node.Stat.EphemeralOwner == m.previousSession:
			// ZooKeeper can leave an expired session's nodes behind (ZOOKEEPER-2985).
			if _, err := session.Multi(ctx, znode.Delete(path, node.Stat.Version)); err != nil && !znode.ShouldRetry(err) {
				return err
			}
		default:
			return &conflictError{
				what:   fmt.Sprintf("broker id %d is registered by %s", m.brokerID, describe(node)),
				remedy: "give each broker its own broker.id",
			}
		}
		if err := session.Sync(ctx); err != nil {
			return err
		}
	}
}

// create writes the registration as Kafka does: only a Set answers with a Stat.
func (m *Member) create(ctx context.Context, session znode.Session, path string) (znode.Stat, error) {
	m.previousSession = session.ID()
	m.registration.Timestamp = time.Now().UnixMilli()
	ops := []znode.Op{znode.CreateEphemeral(path, nil), znode.Set(path, m.registration.Encode(), 0)}
	live, err := znode.Lookup(ctx, session, znode.LiveBrokerPath(m.brokerID))
	if err != nil {
		return znode.Stat{}, err
	}
	if live.Exists { // Its registration was deleted without it.
		ops = append(ops, znode.Delete(live.Path, znode.AnyVersion))
	}
	ops = append(ops, znode.CreateEphemeral(live.Path, znode.EncodeLiveBroker(m.hasLosses != nil && m.hasLosses())))
	results, err := session.Multi(ctx, ops...)
	if err != nil {
		return znode.Stat{}, err
	}
	return results[1].Stat, nil
}

func (m *Member) setRegistered(session znode.Session, registration znode.Stat) {
	first := m.Epoch() == NoEpoch
	m.publish(session, registration.CreatedZxid, true)
	if first {
		m.log.Debug("registered", "broker", m.brokerID, "epoch", registration.CreatedZxid)
	} else {
		m.log.Info("registered again", "broker", m.brokerID, "epoch", registration.CreatedZxid)
	}
}

// checkAddresses refuses an address that another broker advertises: requests
// for that one would reach us.
func (m *Member) checkAddresses(ctx context.Context, session znode.Session) error {
	names, err := session.Children(ctx, znode.BrokerIDsPath)
	if err != nil {
		return err
	}
	var paths []string
	for _, name := range names {
		if path := znode.BrokerIDsPath + "/" + name; path != znode.BrokerPath(m.brokerID) {
			paths = append(paths, path)
		}
	}
	nodes, err := znode.GetAll(ctx, session, paths)
	for _, node := range nodes {
		other, _ := znode.DecodeRegistration(node.Data) // one that is gone or unreadable has no addresses
		for _, theirs := range other.Endpoints {
			for _, ours := range m.registration.Endpoints {
				if ours.Address() == theirs.Address() {
					return &conflictError{
						what:   fmt.Sprintf("the address %s is advertised by the broker at %s", ours.Address(), node.Path),
						remedy: "give each broker its own advertised.listeners",
					}
				}
			}
		}
	}
	return err
}

func describe(node znode.Node) string {
	owner := fmt.Sprintf("ZooKeeper session %#x", node.Stat.EphemeralOwner)
	if other, err := znode.DecodeRegistration(node.Data); err == nil && len(other.Endpoints) > 0 {
		return fmt.Sprintf("another broker at %s (%s)", other.Endpoints[0].Address(), owner)
	}
	return owner
}
