package segment

// Appending to blocks that are already allocated spares ext4 its accounting for
// each page, which is up to a third of a write. The file's size does not change.
const (
	minHeadroom, maxHeadroom = 256 << 10, 4 << 20
	headroomShare            = 8
)

// MakeHeadroom comes before an append of so many bytes. Once the last headroom is
// used up, it takes a share of the segment's size, if spare allows that.
func (s *Segment) MakeHeadroom(bytes, segmentBytes int, spare func(bytes int64) bool) {
	end := s.end.Position + int64(bytes)
	if end <= s.headroomUntil {
		return
	}
	ahead := min(end/headroomShare, maxHeadroom, int64(segmentBytes)-end)
	if ahead < minHeadroom {
		return
	}
	s.headroomUntil = end + ahead
	if spare(ahead) {
		s.log.Allocate(s.end.Position, int64(bytes)+ahead)
	}
}

// DropHeadroom gives back the blocks beyond the segment's end, also those that an
// earlier process took.
func (s *Segment) DropHeadroom() error {
	if s.headroomUntil == 0 && s.end.Position < headroomShare*minHeadroom {
		return nil
	}
	s.headroomUntil = 0
	return s.log.Trim()
}
