package logstore

// Stats is what a Store has to tell an operator, beyond Dirs and Offline.
type Stats struct {
	// LogsFound and LogsLoaded are how far Load has come. RecoveredBytes is what
	// it has had to check, after an unclean stop.
	LogsFound, LogsLoaded, RecoveredBytes int64
	// DirStates is the health of each directory, by path.
	DirStates map[string]DirState
	// DirtyBytes is the size of the closed segments that the cleaner has
	// yet to pass over.
	DirtyBytes int64
	// Uncleanable are the logs on which the cleaner has given up, in order.
	Uncleanable []TopicPartition
}

// Stats may be called while Load runs. Until that is done, it tells only of the
// progress.
func (s *Store) Stats() Stats {
	stats := Stats{LogsFound: s.logsFound.Load(), LogsLoaded: s.logsLoaded.Load(), RecoveredBytes: s.recoveredBytes.Load()}
	if !s.loaded.Load() {
		return stats
	}
	stats.DirStates = make(map[string]DirState)
	for _, d := range s.dirs {
		stats.DirStates[d.path] = d.state()
	}
	for _, l := range s.Logs() {
		if l.uncleanable.Load() {
			stats.Uncleanable = append(stats.Uncleanable, l.partition)
		}
		if l.settings.Load().Compact {
			stats.DirtyBytes += l.uncompactedBytes()
		}
	}
	return stats
}

func (l *Log) uncompactedBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	active := len(l.segments) - 1
	if active < 1 {
		return 0
	}
	return l.segments[l.segments.Index(l.firstDirty):active].Size()
}
