package ibp

// Klamm's own tagged fields in Kafka's requests and responses. Kafka skips a tag
// that it does not know. Brokers of different releases exchange them, so a number
// never changes its meaning.
const (
	// HandOverTag is empty, on a partition of an AlterPartition request. A leader
	// whose disk is full sets it to ask the controller to elect another leader.
	HandOverTag = 10000

	// ComparesLogsTag is empty, on a LeaderAndIsr request. It says that this controller
	// compares the replicas' logs when one of them may have lost records.
	ComparesLogsTag = 10001
	// ComparedTag is empty, on a partition of a LeaderAndIsr request. The leader was
	// elected in full knowledge of what its log may lack.
	ComparedTag = 10002
	// RefusedTag is empty, on a partition of a LeaderAndIsr response. It turns
	// KAFKA_STORAGE_ERROR into a refusal to lead before the logs are compared.
	RefusedTag = 10003
	// LogInfoTag is empty on a ListOffsets request. Each partition of the response then
	// has it too, with a loginfo.Info.
	LogInfoTag = 10004
	// SyncTag is empty, beside LogInfoTag on a request. It has the logs flushed.
	SyncTag = 10005
	// ObjectionTag is an int64, on a partition of a follower's Fetch. Truncating to that
	// offset, as the leader asked, would remove records that the follower knows are committed.
	ObjectionTag = 10006
)
