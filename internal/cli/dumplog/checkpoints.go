package dumplog

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// maxSmallFileBytes is far more than a checkpoint of any real broker.
const maxSmallFileBytes = 64 << 20

// smallFile prints a file that is parsed whole. Its error is reported as damage.
type smallFile func(d *dumper, data []byte) error

var smallFiles = map[string]smallFile{
	logfile.LeaderEpochCheckpoint:   printEpochs,
	logfile.PartitionMetadataFile:   printPartitionMetadata,
	logfile.MetaPropertiesFile:      printMetaProperties,
	logfile.CleanShutdownFile:       printCleanShutdown,
	logfile.RecoveryPointCheckpoint: printOffsets,
	logfile.HighWatermarkCheckpoint: printOffsets,
	logfile.LogStartCheckpoint:      printOffsets,
	logfile.CleanerCheckpoint:       printOffsets,
}

func (d *dumper) dumpSmallFile(f *file, dump smallFile) error {
	if f.size > maxSmallFileBytes {
		return fmt.Errorf("it has %d bytes, and the limit for such a file is %d", f.size, maxSmallFileBytes)
	}
	data, err := f.read(0, int(f.size))
	if err != nil {
		return err
	}
	err = dump(d, data)
	if damage, ok := errors.AsType[*logfile.DamageError](err); ok {
		d.reportDamage(damage.Position, "%s", damage.Cause)
	} else if err != nil {
		d.reportDamage(0, "%v", err)
	}
	return nil
}

type epochEntry struct {
	origin
	Epoch       int32 `json:"epoch"`
	StartOffset int64 `json:"startOffset"`
}

func (e epochEntry) appendText(dst []byte) []byte {
	return fmt.Appendf(dst, "epoch: %d startOffset: %d", e.Epoch, e.StartOffset)
}

func printEpochs(d *dumper, data []byte) error {
	epochs, err := logfile.ParseEpochCheckpoint(data)
	for _, e := range epochs {
		d.print(epochEntry{d.origin("epoch"), e.Epoch, e.StartOffset})
	}
	return err
}

type checkpointEntry struct {
	origin
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func (e checkpointEntry) appendText(dst []byte) []byte {
	return fmt.Appendf(dst, "topic: %s partition: %d offset: %d", e.Topic, e.Partition, e.Offset)
}

func printOffsets(d *dumper, data []byte) error {
	offsets, err := logfile.ParseOffsetCheckpoint(data)
	for _, p := range slices.SortedFunc(maps.Keys(offsets), topic.Partition.Compare) {
		d.print(checkpointEntry{d.origin("checkpoint"), p.Topic, p.Index, offsets[p]})
	}
	return err
}

type propertyEntry struct {
	origin
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (e propertyEntry) appendText(dst []byte) []byte {
	return fmt.Appendf(dst, "%s: %s", e.Name, e.Value)
}

func printPartitionMetadata(d *dumper, data []byte) error {
	id, err := logfile.ParsePartitionMetadata(data)
	if err == nil {
		d.print(propertyEntry{d.origin("property"), "topic_id", id.String()})
	}
	return err
}

func printMetaProperties(d *dumper, data []byte) error {
	m, err := logfile.ParseMetaProperties(data)
	if err != nil {
		return err
	}
	all := m.All()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		d.print(propertyEntry{d.origin("property"), name, all[name]})
	}
	return nil
}

func printCleanShutdown(d *dumper, data []byte) error {
	d.print(propertyEntry{d.origin("property"), "brokerEpoch", fmt.Sprint(logfile.ParseCleanShutdown(data))})
	return nil
}
