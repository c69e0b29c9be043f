package segment

// Producer state that is derived without the batches in a hole may be wrong, and it goes
// into snapshots and transaction indexes. An empty file says so until it is derived again.

import (
	"slices"
	"strconv"
	"strings"
)

const passedOverPrefix = "klamm-passed-over-"

func (s *Segment) passedOverFile() string { return passedOverPrefix + strconv.FormatInt(s.base, 10) }

// PassedOver reports whether producer state has been derived without the batches in a hole.
func (s *Segment) PassedOver() bool { return s.passedOver.Load() }

// NotePassedOver says that producer state is being derived from the offsets from to below.
func (c Chain) NotePassedOver(from, below int64) {
	for _, s := range c.From(from) {
		if slices.ContainsFunc(s.Holes(), func(h Hole) bool { return h.From.Offset < below && from < h.To.Offset }) {
			s.notePassedOver()
		}
	}
}

func (s *Segment) notePassedOver() {
	// A disk that takes no empty file takes no snapshot either, and the log must still open.
	if !s.passedOver.Swap(true) && s.dir.Write(s.passedOverFile(), nil) == nil {
		_ = s.dir.Sync()
	}
}

// ClearPassedOver follows a new derivation, once the segment has no holes.
func (s *Segment) ClearPassedOver() error {
	if err := s.dir.Sync(); err != nil { // The wrong snapshots must be gone first.
		return err
	}
	s.passedOver.Store(false)
	return s.dir.Remove(s.passedOverFile())
}

// AdoptPassedOver takes the names in the log's directory that belong to no segment. It
// returns the segments that an earlier run has passed over, and this one has not.
func (c Chain) AdoptPassedOver(names []string) (adopted Chain) {
	for _, name := range names {
		if !strings.HasPrefix(name, passedOverPrefix) {
			continue
		}
		if i := slices.IndexFunc(c, func(s *Segment) bool { return s.passedOverFile() == name }); i < 0 {
			_ = c[0].dir.Remove(name) // Its segment has gone, so it means nothing.
		} else if !c[i].passedOver.Swap(true) {
			adopted = append(adopted, c[i])
		}
	}
	return adopted
}
