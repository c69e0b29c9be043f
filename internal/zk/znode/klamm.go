package znode

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// Klamm's own znodes are under /cluster/klamm, which Kafka never reads.
const (
	// LiveBrokersPath has an ephemeral child for each registered broker that is Klamm.
	LiveBrokersPath = "/cluster/klamm/live"
	// GenerationsPath has a child for each broker, with the generations of its log directories.
	GenerationsPath = "/cluster/klamm/generations"
)

// LiveBrokerPath is created in the same transaction as BrokerPath.
func LiveBrokerPath(id int32) string { return LiveBrokersPath + "/" + strconv.Itoa(int(id)) }

// EncodeLiveBroker returns the data at LiveBrokerPath.
func EncodeLiveBroker(hasLosses bool) []byte {
	return fmt.Appendf(nil, `{"version":1,"has_losses":%t}`, hasLosses)
}

// DecodeLiveBroker reports whether some of a broker's replicas may have lost records.
// If the data is unreadable, they may.
func DecodeLiveBroker(data []byte) (hasLosses bool) {
	stored := struct {
		HasLosses bool `json:"has_losses"`
	}{true}
	return json.Unmarshal(data, &stored) != nil || stored.HasLosses
}

// BrokerGenerationsPath is where a broker stores the generations of its log directories.
func BrokerGenerationsPath(id int32) string { return GenerationsPath + "/" + strconv.Itoa(int(id)) }

type generationsJSON struct {
	Version int              `json:"version"`
	LogDirs map[string]int64 `json:"log_dirs"`
}

// EncodeGenerations returns the data at BrokerGenerationsPath.
func EncodeGenerations(byDirectoryID map[string]int64) []byte {
	return encodeJSON(generationsJSON{1, byDirectoryID})
}

// DecodeGenerations reads the data at BrokerGenerationsPath.
func DecodeGenerations(data []byte) (byDirectoryID map[string]int64, err error) {
	var stored generationsJSON
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("not a broker's generations: %w", err)
	}
	return stored.LogDirs, nil
}
