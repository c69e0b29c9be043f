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
)
