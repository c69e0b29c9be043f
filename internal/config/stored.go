package config

import (
	"maps"
	"slices"
)

// dynamic is the usable part of one scope's stored settings.
type dynamic struct {
	values map[string]string
	// doubtful means that a setting that governs cleanup may be lost.
	doubtful bool
}

// sift keeps what is usable of stored settings. A bad value gives way to the
// one in previous, if any.
func (l *Live) sift(scope Scope, stored map[string]string, previous dynamic) (dynamic, []Warning) {
	kept := dynamic{values: make(map[string]string, len(stored))}
	var warnings []Warning
	var idle []string
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		s := scope.find(name)
		if s == nil {
			kept.values[name] = stored[name]
			warnings = append(warnings, ignoring(scope.unknown(name)))
			continue
		}
		if err := scope.checkPlace(s); err != nil {
			warnings = append(warnings, ignoring(newFault("", name, s, stored[name], err)))
			continue
		}
		value, _, err := l.unseal(name, stored[name])
		if err == nil {
			err = l.checkValue(s, value)
		}
		if err != nil {
			warnings = append(warnings, ignoring(newFault("", name, s, stored[name], err)))
			kept.doubtful = kept.doubtful || s.governsCleanup
			if old, ok := previous.values[name]; ok {
				kept.values[name] = old
			}
			continue
		}
		kept.values[name] = value
		if s.support == supportIgnored {
			idle = append(idle, name)
		}
	}
	if len(idle) > 0 {
		warnings = append(warnings, noEffect(idle))
	}
	if kept.doubtful {
		warnings = append(warnings, cleanupPaused)
	}
	return kept, warnings
}

const cleanupPaused Warning = "retention and compaction that depend on these settings are paused until they are corrected"

func ignoring(f *fault) Warning { return Warning("ignoring " + f.Error()) }

func (l *Live) accept(scope Scope, stored Stored, previous dynamic) (dynamic, []Warning) {
	if stored.Unreadable {
		return dynamic{values: previous.values, doubtful: true}, []Warning{cleanupPaused}
	}
	return l.sift(scope, stored.Values, previous)
}

func (d dynamic) equal(other dynamic) bool {
	return d.doubtful == other.doubtful && maps.Equal(d.values, other.values)
}

// resolveLeniently leaves out dynamic settings until the rest fit together. A
// value that suits the broker that stored it may not suit this one's file.
func (l *Live) resolveLeniently(stored brokerLayers) (*resolved, []Warning) {
	for scope := range stored {
		stored[scope].values = maps.Clone(stored[scope].values)
	}
	var warnings []Warning
	for {
		r, f := resolve(l.layers(stored)...)
		if f == nil {
			return r, warnings
		}
		warnings = append(warnings, ignoring(f))
		if !stored.dropOne(f.name, f.other) {
			return l.static.resolved, warnings
		}
	}
}

func (stored *brokerLayers) dropOne(names ...string) bool {
	for _, d := range stored {
		for _, name := range names {
			if _, ok := d.values[name]; ok {
				delete(d.values, name)
				return true
			}
		}
	}
	return false
}
