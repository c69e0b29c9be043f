package config

import (
	"strconv"
	"strings"
)

// ThrottledReplicas is the value of leader.replication.throttled.replicas or
// follower.replication.throttled.replicas. The zero value throttles nothing.
type ThrottledReplicas struct {
	all      bool
	replicas map[replica]bool
}

type replica struct{ partition, broker int32 }

// Contains reports whether the partition's replica on the broker is throttled.
func (t ThrottledReplicas) Contains(partition, broker int32) bool {
	return t.all || t.replicas[replica{partition, broker}]
}

func parseThrottledReplicas(text string) (ThrottledReplicas, bool) {
	items := SplitList(text)
	if strings.Join(items, "") == "*" {
		return ThrottledReplicas{all: true}, true
	}
	var t ThrottledReplicas
	for _, item := range items {
		left, right, _ := strings.Cut(item, ":")
		partition, errPartition := strconv.ParseUint(left, 10, 31)
		broker, errBroker := strconv.ParseUint(right, 10, 31)
		if errPartition != nil || errBroker != nil {
			return ThrottledReplicas{}, false
		}
		if t.replicas == nil {
			t.replicas = make(map[replica]bool, len(items))
		}
		t.replicas[replica{int32(partition), int32(broker)}] = true
	}
	return t, true
}
