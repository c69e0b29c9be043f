package znode

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	// ControllerPath is the ephemeral node whose creator becomes the controller.
	ControllerPath = "/controller"
	// ControllerEpochPath holds the controller epoch. Every write of a controller checks
	// its data version, which fences a former controller.
	ControllerEpochPath = "/controller_epoch"
	// FeaturePath holds the cluster's finalized features.
	FeaturePath = "/feature"
)

// EncodeController returns version 1 of the data at ControllerPath.
func EncodeController(brokerID int32, unixMillis int64) []byte {
	return fmt.Appendf(nil, `{"version":1,"brokerid":%d,"timestamp":"%d"}`, brokerID, unixMillis)
}

// DecodeController returns the broker that version 1 or 2 names.
func DecodeController(data []byte) (brokerID int32, err error) {
	var stored struct {
		Broker *int32 `json:"brokerid"`
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return 0, fmt.Errorf("not a controller's registration: %w", err)
	}
	if stored.Broker == nil {
		return 0, errors.New(`not a controller's registration: it has no "brokerid"`)
	}
	return *stored.Broker, nil
}

// EncodeControllerEpoch returns the data at ControllerEpochPath.
func EncodeControllerEpoch(epoch int32) []byte { return strconv.AppendInt(nil, int64(epoch), 10) }

// DecodeControllerEpoch reads the data at ControllerEpochPath.
func DecodeControllerEpoch(data []byte) (int32, error) {
	epoch, err := strconv.ParseUint(strings.TrimSpace(string(data)), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("not a controller epoch: %.40q is not a number from 0 to 2147483647", data)
	}
	return int32(epoch), nil
}

// Features is the data at FeaturePath. Kafka 3.9 finalizes none in ZooKeeper
// mode, but its brokers expect the node.
type Features struct {
	// Version is 2 from inter-broker protocol 3.3, and 1 before.
	Version int
	Enabled bool
	Levels  map[string]int16
}

type featuresJSON struct {
	Features map[string]featureLevelJSON `json:"features"`
	Version  int                         `json:"version"`
	Status   int                         `json:"status"`
}

type featureLevelJSON struct {
	Max int16  `json:"max_version_level"`
	Min *int16 `json:"min_version_level,omitempty"`
}

// Encode returns the data with its keys in Kafka's order.
func (f Features) Encode() []byte {
	stored := featuresJSON{Features: map[string]featureLevelJSON{}, Version: f.Version}
	if f.Enabled {
		stored.Status = 1
	}
	for name, level := range f.Levels {
		entry := featureLevelJSON{Max: level}
		if f.Version == 1 {
			entry.Min = &level
		}
		stored.Features[name] = entry
	}
	data, _ := json.Marshal(stored) // plain values always encode
	return data
}

// DecodeFeatures reads version 1 or 2.
func DecodeFeatures(data []byte) (Features, error) {
	var stored featuresJSON
	if err := json.Unmarshal(data, &stored); err != nil {
		return Features{}, fmt.Errorf("not a list of features: %w", err)
	}
	if stored.Version != 1 && stored.Version != 2 {
		return Features{}, fmt.Errorf("the list of features has version %d, not 1 or 2", stored.Version)
	}
	f := Features{Version: stored.Version, Enabled: stored.Status == 1, Levels: map[string]int16{}}
	for name, level := range stored.Features {
		f.Levels[name] = level.Max
	}
	return f, nil
}
