// Package logfile owns the names and byte formats of everything in a log
// directory but the record batches: indexes, producer snapshots, checkpoints
// and the two metadata files. They are Apache Kafka 3.9's, byte for byte.
//
// It is pure functions over bytes: it opens no file and takes no locks.
package logfile

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Files at the top of a log directory.
const (
	LockFile                = ".lock"
	CleanShutdownFile       = ".kafka_cleanshutdown"
	MetaPropertiesFile      = "meta.properties"
	RecoveryPointCheckpoint = "recovery-point-offset-checkpoint"
	HighWatermarkCheckpoint = "replication-offset-checkpoint"
	LogStartCheckpoint      = "log-start-offset-checkpoint"
	CleanerCheckpoint       = "cleaner-offset-checkpoint"
	// MetadataLogDir holds a KRaft node's copy of the metadata log.
	MetadataLogDir = topic.ClusterMetadata + "-0"
	// BootstrapSnapshot holds the records with which a new KRaft quorum begins its log.
	BootstrapSnapshot = "bootstrap.checkpoint"
)

// Files in a partition's directory that belong to no segment.
const (
	LeaderEpochCheckpoint = "leader-epoch-checkpoint"
	PartitionMetadataFile = "partition.metadata"
	// ResumeOffsetFile is Klamm's own, and Kafka ignores it.
	ResumeOffsetFile = "klamm-resume-offset"
)

// TempSuffix ends the name of a file that is about to replace another.
const TempSuffix = ".tmp"

// Kind says which of a segment's files is meant. Its value is the suffix.
type Kind string

// The files that are named after an offset.
const (
	Log       Kind = ".log"
	Index     Kind = ".index"
	TimeIndex Kind = ".timeindex"
	TxnIndex  Kind = ".txnindex"
	Snapshot  Kind = ".snapshot"
)

// Stage says whether a segment's file is being cleaned, swapped or deleted.
// Its value is the suffix that follows the Kind.
type Stage string

// The log cleaner writes Cleaned files, renames them to Swap when they are
// complete, and to Live when the files that they replace are Deleted.
const (
	Live    Stage = ""
	Cleaned Stage = ".cleaned"
	Swap    Stage = ".swap"
	Deleted Stage = ".deleted"
)

// SegmentFile is the name of one of a segment's files, taken apart.
type SegmentFile struct {
	BaseOffset int64
	Kind       Kind
	Stage      Stage
}

// SegmentName returns the name of a live file, such as
// "00000000000000000092.index".
func SegmentName(baseOffset int64, kind Kind) string {
	return SegmentFile{BaseOffset: baseOffset, Kind: kind}.String()
}

// String returns the file's name.
func (f SegmentFile) String() string {
	const zeros = "00000000000000000000" // With Sprintf, loading a log takes 6% longer.
	digits := strconv.FormatInt(f.BaseOffset, 10)
	return zeros[len(digits):] + digits + string(f.Kind) + string(f.Stage)
}

// ParseSegmentFile takes a file name apart, and reports whether it is a
// segment's. Like Kafka, it does not insist on the leading zeros.
func ParseSegmentFile(name string) (SegmentFile, bool) {
	var f SegmentFile
	for _, stage := range [...]Stage{Cleaned, Swap, Deleted} {
		if rest, ok := strings.CutSuffix(name, string(stage)); ok {
			name, f.Stage = rest, stage
			break
		}
	}
	for _, kind := range [...]Kind{Log, Index, TimeIndex, TxnIndex, Snapshot} {
		if digits, ok := strings.CutSuffix(name, string(kind)); ok {
			offset, err := strconv.ParseUint(digits, 10, 63)
			if err != nil {
				break
			}
			f.BaseOffset, f.Kind = int64(offset), kind
			return f, true
		}
	}
	return SegmentFile{}, false
}

// DirState says what a partition's directory is for. Its value is the suffix.
type DirState string

// The states of a partition's directory.
const (
	DirCurrent DirState = ""
	DirDelete  DirState = "-delete" // waits to be removed
	DirFuture  DirState = "-future" // a future log, copied from another log directory
	DirStray   DirState = "-stray"  // a stray partition: one that Kafka found orphaned
)

const maxFileName = 255

// DirName returns the name of a partition's directory. Except for DirCurrent
// it has a random part, so each call returns a new name. A long topic name is
// cut to fit, but not for DirFuture, where it must be read back: that name may
// be too long for the file system.
func DirName(p topic.Partition, state DirState) string {
	if state == DirCurrent {
		return p.String()
	}
	var unique [16]byte
	rand.Read(unique[:])
	tail := fmt.Sprintf("-%d.%s%s", p.Index, hex.EncodeToString(unique[:]), state)
	if state == DirFuture {
		return p.Topic + tail
	}
	return p.Topic[:min(len(p.Topic), maxFileName-len(tail))] + tail
}

// ParseDirName reads what DirName returns.
func ParseDirName(name string) (topic.Partition, DirState, error) {
	plain, state := name, DirCurrent
	for _, s := range [...]DirState{DirDelete, DirFuture, DirStray} {
		if dot := strings.LastIndexByte(name, '.'); dot >= 0 && strings.HasSuffix(name, string(s)) {
			plain, state = name[:dot], s
		}
	}
	dash := strings.LastIndexByte(plain, '-')
	index, err := strconv.ParseUint(plain[dash+1:], 10, 31)
	if dash < 1 || err != nil {
		return topic.Partition{}, DirCurrent, fmt.Errorf("%q is not a partition's directory: expected a name such as orders-3", name)
	}
	return topic.Partition{Topic: plain[:dash], Index: int32(index)}, state, nil
}
