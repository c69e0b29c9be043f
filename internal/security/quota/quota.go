// Package quota owns client quotas: which one applies to a client, how much of
// it is used, and the two APIs that manage them. Throttling a client is the
// server's job.
//
// Recording use takes no lock. Clients that share a quota share one atomic counter.
package quota

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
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

// Quotas holds the cluster's quotas, and measures their use on this broker.
type Quotas struct {
	// stored maps an entity to its values by key, which are immutable.
	stored sync.Map
	// entities counts those in stored, and byShape does so in order of precedence.
	entities atomic.Int32
	byShape  [len(precedence)]atomic.Int32
	meters   meters
}

// New returns Quotas that limit nobody yet, given quota.window.size.seconds and
// quota.window.num.
func New(window time.Duration, windows int) *Quotas {
	burst := max(window*time.Duration(windows-1), window)
	return &Quotas{meters: meters{burst: burst, window: window, began: time.Now(), seed: maphash.MakeSeed()}}
}

// Values are one entity's quotas, by Kafka's keys.
type Values map[string]float64

// Decode reads the quotas among an entity's stored settings. The error says
// which of them have no effect on this broker.
func Decode(settings map[string]string) (values Values, ignored error) {
	values = make(Values)
	for _, key := range allKeys {
		text, set := settings[key]
		if !set {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !isRate(value) {
			ignored = errors.Join(ignored, fmt.Errorf("%s is %q, which is not a rate", key, text))
		} else if values[key] = value; !slices.Contains(enforcedKeys[:], key) {
			ignored = errors.Join(ignored, fmt.Errorf("this broker does not enforce %s", key))
		}
	}
	return values, ignored
}

// Set replaces an entity's quotas. Calls must not overlap.
func (q *Quotas) Set(e Entity, values Values) {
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
		limit, set := values.(Values)[enforcedKeys[kind]]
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
