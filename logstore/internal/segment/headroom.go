package segment

// Appending to blocks that are already allocated spares ext4 its accounting for
// each page, which is up to a third of a write. The file's size does not change.
const minHeadroom, maxHeadroom = 256 << 10, 4 << 20

// headroom is the blocks that a growing segment has beyond its end.
type headroom struct {
	until int64 // the position up to which they were asked for
	held  bool  // whether the file system may have given any
}

// MakeHeadroom comes before an append of so many bytes. Once the last headroom is
// used up, it takes an eighth of the segment's size, if spare allows that.
func (s *Segment) MakeHeadroom(bytes, segmentBytes int, spare func(bytes int64) bool) {
	end := s.end.Position + int64(bytes)
	if end <= s.headroom.until {
		return
	}
	ahead := min(end/8, maxHeadroom, int64(segmentBytes)-end)
	if ahead < minHeadroom {
		return
	}
	s.headroom.until = end + ahead
	if spare(ahead) && s.log.Allocate(s.end.Position, int64(bytes)+ahead) {
		s.headroom.held = true
	}
}

// DropHeadroom gives back the blocks that a closed segment will not need.
func (s *Segment) DropHeadroom() error {
	held := s.headroom.held
	if s.headroom = (headroom{}); !held {
		return nil
	}
	return s.log.Truncate(s.end.Position)
}
