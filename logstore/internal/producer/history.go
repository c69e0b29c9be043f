package producer

// History is what the state shows of one epoch of a producer.
type History struct {
	// Known means that the log has a batch or a marker of that epoch.
	Known bool
	// HasMarker means that a transaction of that epoch may have ended in the log.
	HasMarker bool
}

// History looks up one epoch of a producer.
func (s *State) History(producerID int64, epoch int16) History {
	p := s.producers[producerID]
	if p == nil || p.epoch != epoch {
		return History{}
	}
	return History{Known: true, HasMarker: p.coordinatorEpoch != none}
}
