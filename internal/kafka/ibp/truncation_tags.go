package ibp

// The tagged fields with which a follower finds what its leader epochs cannot show.
const (
	// ResumeOffsetTag is an int64, on a partition of a Fetch response to a follower that is
	// below the high watermark. Below that offset, compaction has removed something that a
	// follower with an older copy of the log needs. A leader that does not know leaves it out.
	ResumeOffsetTag = 10020

	// CompareTag is empty, on a follower's Fetch request. It says that the batches are
	// only to be compared, so the fetch offset acknowledges nothing.
	CompareTag = 10021
)
