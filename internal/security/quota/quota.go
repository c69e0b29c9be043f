// Package quota owns client quotas: which one applies to a client, how much of
// it is used, and the two APIs that manage them. Holding a client back is the
// server's job.
//
// Charging takes no lock. Clients that share a quota share one atomic counter.
package quota

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Kind is what a quota limits.
type Kind int

// The kinds that are enforced.
const (
	Produce Kind = iota // in bytes
	Fetch               // in bytes
	Request             // in seconds of the broker's work
	kinds
)

// The keys under which quotas are stored. The last two are Kafka's alone.
const (
	produceKey        = "producer_byte_rate"
	fetchKey          = "consumer_byte_rate"
	requestKey        = "request_percentage"
	mutationRateKey   = "controller_mutation_rate"
	connectionRateKey = "connection_creation_rate"
)

var (
	enforcedKeys = [kinds]string{Produce: produceKey, Fetch: fetchKey, Request: requestKey}
	allKeys      = []string{produceKey, fetchKey, requestKey, mutationRateKey, connectionRateKey}
)

// Options are what New needs.
type Options struct {
	// Window and Windows are quota.window.size.seconds and quota.window.num.
	Window  time.Duration
	Windows int
	// Session returns the broker's current session.
	Session func() znode.Session
	// Reread has Apply called with whatever has been written to paths.
	Reread func(ctx context.Context, paths ...string) error
	Logger *slog.Logger
}

// Quotas holds the cluster's quotas, and this broker's account of their use.
type Quotas struct {
	opts Options
	// stored maps an entity to its values by key, which are immutable.
	stored sync.Map
	// entities counts those in stored, and byShape does so in order of precedence.
	entities atomic.Int32
	byShape  [len(precedence)]atomic.Int32
	meters   meters
}

// New returns Quotas that limit nobody yet.
func New(opts Options) *Quotas {
	q := &Quotas{opts: opts}
	q.meters.init(max(opts.Window*time.Duration(opts.Windows-1), opts.Window), opts.Window)
	return q
}

// Apply takes in the node at path. Settings is nil if it cannot be read, and
// then its quotas stay as they were. Calls must not overlap.
func (q *Quotas) Apply(path string, settings map[string]string) {
	e, ok := entityAt(path)
	if !ok || settings == nil {
		return
	}
	values := q.parse(path, settings)
	var change int32
	if len(values) == 0 {
		if _, had := q.stored.LoadAndDelete(e); had {
			change = -1
		}
	} else if _, had := q.stored.Swap(e, values); !had {
		change = 1
	}
	if rank := slices.Index(precedence[:], shape{e.User.Scope, e.Client.Scope}); rank >= 0 {
		q.byShape[rank].Add(change)
		q.entities.Add(change)
	}
}

func (q *Quotas) parse(path string, settings map[string]string) map[string]float64 {
	values := make(map[string]float64)
	for _, key := range allKeys {
		text, set := settings[key]
		if !set {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !isRate(value) {
			q.opts.Logger.Error("a stored quota is not a rate, and has no effect", "path", path, "quota", key, "value", text)
			continue
		}
		if values[key] = value; !slices.Contains(enforcedKeys[:], key) {
			q.opts.Logger.Warn("this broker does not enforce a stored quota", "path", path, "quota", key)
		}
	}
	return values
}

func isRate(value float64) bool { return value >= 0 && !math.IsInf(value, 1) }

// Any reports whether anyone has a quota. It costs one atomic read.
func (q *Quotas) Any() bool { return q.entities.Load() > 0 }

// Meter returns the meter of a client's quota, or nil if it has none. Clients
// share one as far as the quota's entity cannot tell them apart.
func (q *Quotas) Meter(kind Kind, principal, clientID string) *Meter {
	_, user, _ := strings.Cut(principal, ":")
	for rank, s := range precedence {
		if q.byShape[rank].Load() == 0 {
			continue
		}
		values, exists := q.stored.Load(s.entityOf(user, clientID))
		if !exists {
			continue
		}
		limit, set := values.(map[string]float64)[enforcedKeys[kind]]
		if !set {
			continue
		}
		if s.user == Absent {
			user = ""
		}
		if s.client == Absent {
			clientID = ""
		}
		return q.meters.find(meterKey{kind, limit, s, user, clientID})
	}
	return nil
}
