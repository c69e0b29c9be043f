package config

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// View is what the users of settings need of Live.
type View interface {
	Broker() *Broker
	Topic(name string) *Topic
}

// Live is a running broker's settings: the static ones under the dynamic ones
// of the cluster, the broker and each topic. It is safe for concurrent use.
type Live struct {
	static  *Static
	current atomic.Pointer[snapshot]
	// topics maps a name to a *topicState. It holds only the topics that have
	// settings of their own.
	topics sync.Map
	// validateSecurity may be nil.
	validateSecurity func(next *Broker) error

	mu        sync.Mutex // serialises changes, and guards callbacks
	callbacks []func()
}

// brokerLayers is indexed by ScopeBroker and ScopeCluster.
type brokerLayers [ScopeCluster + 1]dynamic

// snapshot is the immutable outcome of the broker-wide settings.
type snapshot struct {
	*resolved
	stored brokerLayers
	// defaultTopic is the settings of a topic that has none of its own.
	defaultTopic *Topic
}

type topicState struct {
	overrides dynamic
	settings  *Topic
}

// Stored is the content of a node of dynamic settings. The zero value is a
// node that is empty or absent.
type Stored struct {
	Values map[string]string
	// Unreadable means that the node could not be parsed. The values in force
	// stay, and cleanup is paused rather than run on defaults.
	Unreadable bool
}

// NewLive returns the static settings, with no dynamic ones yet.
func NewLive(static *Static) *Live {
	l := &Live{static: static}
	l.publish(static.resolved, brokerLayers{})
	return l
}

// Broker returns the broker's current settings, without locking or allocating.
func (l *Live) Broker() *Broker { return l.current.Load().broker }

// Topic returns a topic's current settings, without locking or allocating. An
// unknown topic has the broker's defaults.
func (l *Live) Topic(name string) *Topic {
	if state := l.topicState(name); state != nil {
		return state.settings
	}
	return l.current.Load().defaultTopic
}

// TopicValues returns a copy of the topic's own settings that are in force.
func (l *Live) TopicValues(name string) map[string]string {
	if state := l.topicState(name); state != nil {
		return maps.Clone(state.overrides.values)
	}
	return nil
}

func (l *Live) topicState(name string) *topicState {
	value, _ := l.topics.Load(name)
	state, _ := value.(*topicState)
	return state
}

// OnChange registers a function to call after each change, on the goroutine
// that made it. Calls can overlap, so it should read the settings afresh.
func (l *Live) OnChange(callback func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callbacks = append(l.callbacks, callback)
}

// change runs apply under the lock, then the callbacks if it reports a change.
func (l *Live) change(apply func() bool) {
	l.mu.Lock()
	changed := apply()
	callbacks := slices.Clip(l.callbacks)
	l.mu.Unlock()
	if changed {
		for _, callback := range callbacks {
			callback()
		}
	}
}

// SetTopics replaces the settings of some topics, as one change. What cannot
// be used is left out, and reported by topic.
func (l *Live) SetTopics(topics map[string]Stored) map[string][]Warning {
	warnings := map[string][]Warning{}
	l.change(func() (changed bool) {
		for name, stored := range topics {
			var previous dynamic
			if state := l.topicState(name); state != nil {
				previous = state.overrides
			}
			overrides, problems := l.readStored(ScopeTopic, stored, previous)
			if len(problems) > 0 {
				warnings[name] = problems
			}
			if overrides.equal(previous) {
				continue
			}
			changed = true
			if overrides.equal(dynamic{}) {
				l.topics.Delete(name)
			} else {
				l.topics.Store(name, l.current.Load().topicState(overrides))
			}
		}
		return changed
	})
	return warnings
}

// SetBroker replaces the dynamic settings of ScopeBroker or ScopeCluster. What
// cannot be used is left out, and reported.
func (l *Live) SetBroker(scope Scope, stored Stored) (warnings []Warning) {
	l.change(func() bool {
		layers := l.current.Load().stored
		previous := layers[scope]
		layers[scope], warnings = l.readStored(scope, stored, previous)
		if layers[scope].equal(previous) {
			return false
		}
		r, conflicts := l.resolveLeniently(layers)
		warnings = append(warnings, conflicts...)
		next := l.publish(r, layers)
		for name, state := range l.topics.Range {
			l.topics.Store(name, next.topicState(state.(*topicState).overrides))
		}
		return true
	})
	return warnings
}

func (l *Live) layers(stored brokerLayers) []layer {
	return append([]layer{
		{source: kmsg.ConfigSourceDynamicBrokerConfig, values: stored[ScopeBroker].values},
		{source: kmsg.ConfigSourceDynamicDefaultBrokerConfig, values: stored[ScopeCluster].values},
	}, l.static.layers...)
}

func (l *Live) publish(r *resolved, stored brokerLayers) *snapshot {
	g := &snapshot{resolved: r, stored: stored}
	g.defaultTopic = g.topicState(dynamic{}).settings
	l.current.Store(g)
	return g
}

func (g *snapshot) topicState(overrides dynamic) *topicState {
	t := readTopic(g.topicView(overrides.values))
	_, overridesRetention := overrides.values["retention.ms"]
	inheritsUnknown := !overridesRetention && (g.stored[ScopeBroker].cleanupUnknown || g.stored[ScopeCluster].cleanupUnknown)
	if overrides.cleanupUnknown || inheritsUnknown {
		// The defaults could remove records that the lost settings would keep.
		t.Retention, t.RetentionBytes = -time.Millisecond, -1
		t.MinCompactionLag, t.MaxCompactionLag = Forever, Forever
	}
	return &topicState{overrides: overrides, settings: t}
}
