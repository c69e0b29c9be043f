package znode

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

const (
	// ProducerIDBlockPath holds the block of producer ids handed out last.
	ProducerIDBlockPath = "/latest_producer_id_block"
	// ProducerIDBlockSize is the number of ids in a new block.
	ProducerIDBlockSize = 1000
)

// ProducerIDBlock is a range of producer ids, both ends included, that one
// broker may give to its clients.
type ProducerIDBlock struct {
	Broker      int32
	First, Last int64
}

// Encode returns the data at ProducerIDBlockPath.
func (b ProducerIDBlock) Encode() []byte {
	return fmt.Appendf(nil, `{"version":1,"broker":%d,"block_start":"%d","block_end":"%d"}`, b.Broker, b.First, b.Last)
}

// NextProducerIDBlock returns the block that follows the data at
// ProducerIDBlockPath, which is empty in a new cluster.
func NextProducerIDBlock(data []byte, brokerID int32) (ProducerIDBlock, error) {
	first := int64(0)
	if len(data) > 0 {
		var stored struct {
			Last *int64 `json:"block_end,string"`
		}
		switch err := json.Unmarshal(data, &stored); {
		case err != nil:
			return ProducerIDBlock{}, fmt.Errorf("not a block of producer ids: %w", err)
		case stored.Last == nil || *stored.Last < 0:
			return ProducerIDBlock{}, errors.New(`not a block of producer ids: it needs a "block_end" of 0 or more`)
		case *stored.Last > math.MaxInt64-ProducerIDBlockSize:
			return ProducerIDBlock{}, errors.New("every producer id has been used")
		}
		first = *stored.Last + 1
	}
	return ProducerIDBlock{Broker: brokerID, First: first, Last: first + ProducerIDBlockSize - 1}, nil
}

// FirstUnusedProducerID returns the start of a block, from next on, that was not handed
// out before now, even if next comes from a backup. No cluster uses a block every
// millisecond, so the time gives one. If the ids are far ahead of the clock, it or an
// earlier one was wrong, and a random distance has to do.
func FirstUnusedProducerID(next int64, now time.Time) int64 {
	const maxSkew, maxRandomBlocks = time.Minute, 1 << 30
	block := (next-1)/ProducerIDBlockSize + 1
	if block > now.Add(maxSkew).UnixMilli() {
		block += rand.Int64N(maxRandomBlocks)
	}
	return min(max(block, now.UnixMilli()), math.MaxInt64/ProducerIDBlockSize) * ProducerIDBlockSize
}
