package ibp

// The tagged fields with which a leader has its followers sync. All are at the top
// level of a Fetch, since a field on each partition would cost an allocation each.
const (
	// SyncReportTag is empty. On a request, it says that the fetch offsets are the
	// follower's synced offsets, and that nothing is to be read. A leader that understands
	// it repeats it in the response, so a report of no partitions tells whether it does.
	SyncReportTag = 10010

	// SyncStateTag is on a follower's request. For each partition, in order, it has two
	// varlongs: the synced offset, and the offset that the leader last asked to have synced.
	SyncStateTag = 10011

	// SyncToTag is on a response. For each partition, in order, it has a varlong: the
	// offset below which the follower must sync its log, or 0. Zeros at the end are left out.
	SyncToTag = 10012
)
