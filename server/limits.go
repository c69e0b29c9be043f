package server

import (
	"cmp"
	"math"
	"syscall"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
	"github.com/klamm-mq/klamm/internal/sys/memlimit"
)

// limits divides the broker's memory among its parts. docs/limits.md lists the shares.
type limits struct {
	// memory is 0 if the broker has no limit. The shares are then of assumedMemory.
	memory int64

	allowance               int
	frameBudget, workBudget int64
	maxFrameBytes           int
	maxLoginFrameBytes      int
	maxRequestMemory        int64
	fetchSessionBytes       int64
	cleanerBytes            int64
	maxConnections          int
	unsentPerSocket         int
}

const (
	assumedMemory = 4 << 30

	minAllowance, maxAllowance = 16 << 10, 64 << 10
	// defaultFrameBudget stands in for queued.max.request.bytes, which Kafka
	// leaves unlimited.
	defaultFrameBudget = 256 << 20
)

func newLimits(static *config.Broker) limits {
	l := limits{memory: cmp.Or(static.MemoryLimitBytes, memlimit.Detect())}
	memory := cmp.Or(l.memory, assumedMemory)
	l.allowance = maxAllowance
	for l.allowance > minAllowance && int64(l.allowance) > memory>>14 {
		l.allowance /= 2
	}
	l.frameBudget, l.workBudget, l.maxRequestMemory, l.fetchSessionBytes = min(memory/8, defaultFrameBudget), memory/16, memory/4, memory/16
	if static.QueuedMaxRequestBytes > 0 {
		l.frameBudget = static.QueuedMaxRequestBytes
	}

	l.maxFrameBytes, l.maxLoginFrameBytes, l.cleanerBytes, l.maxConnections = static.SocketRequestMaxBytes, math.MaxInt32, math.MaxInt64, connectionsByDescriptors()
	if l.memory > 0 {
		l.maxFrameBytes, l.maxLoginFrameBytes, l.cleanerBytes = int(min(int64(l.maxFrameBytes), memory/8)), l.allowance, memory/8
		l.maxConnections = int(min(int64(l.maxConnections), memory/(128<<10)))
	}
	if l.allowance < maxAllowance {
		l.unsentPerSocket = 2 * l.allowance
	}
	return l
}

// connectionsByDescriptors leaves at least a quarter of the file descriptors to the logs.
func connectionsByDescriptors() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur/4*3, math.MaxInt32))
}

// applyToProcess applies the limits that cannot be set for one broker alone.
func (l limits) applyToProcess() {
	memlimit.Enforce(l.memory)
	codec.SetMemoryLimit(l.memory)
}
