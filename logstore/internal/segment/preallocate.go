package segment

// Appending to blocks that are already allocated spares ext4 its accounting for
// each page, which is up to a third of a write. The file's size does not change.
const (
	minPreallocation, maxPreallocation = 256 << 10, 4 << 20
	preallocationDivisor               = 8
)

// Preallocate comes before an append of so many bytes. Once the preallocated blocks
// are used up, it asks grant for a share of the segment's size.
func (s *Segment) Preallocate(bytes, segmentBytes int, grant func(bytes int64) bool) {
	end := s.end.Position + int64(bytes)
	if end <= s.preallocatedTo {
		return
	}
	ahead := min(end/preallocationDivisor, maxPreallocation, int64(segmentBytes)-end)
	if ahead < minPreallocation {
		return
	}
	s.preallocatedTo = end + ahead
	if grant(ahead) {
		s.log.Allocate(s.end.Position, int64(bytes)+ahead)
	}
}

// FreePreallocated gives back the blocks beyond the segment's end, also those that an
// earlier process took.
func (s *Segment) FreePreallocated() error {
	if s.preallocatedTo == 0 && s.end.Position < preallocationDivisor*minPreallocation {
		return nil
	}
	s.preallocatedTo = 0
	return s.log.Trim()
}
