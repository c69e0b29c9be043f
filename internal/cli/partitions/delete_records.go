package partitions

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type deleteRecords struct {
	file          string
	lines         clientcmd.PartitionLines
	beforeOffsets map[topic.Partition]int64
}

type lowWatermarkRow struct {
	topic.Partition
	LowWatermark int64 `json:"low_watermark"`
}

// DeleteRecords returns the command that stands in for kafka-delete-records.sh.
func DeleteRecords() *cobra.Command {
	t := clientcmd.NewTool(&cobra.Command{
		Use:   "delete-records",
		Short: "Delete the records before an offset",
		Long: `Delete each partition's records before an offset, permanently. The offset -1
deletes them all. If the file has any error, nothing is deleted.`,
		Example: `  echo '{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":100}]}' > trim.json
  klamm delete-records --bootstrap-server 127.0.0.1:9092 --offset-json-file trim.json`,
	}, "command-config")
	d := &deleteRecords{beforeOffsets: map[topic.Partition]int64{}}
	t.Flags().StringVar(&d.file, "offset-json-file", "", "the `file` of partitions and offsets")
	return t.WithActions(clientcmd.Action{Required: []string{"offset-json-file"}, Prepare: d.read, Run: clientcmd.WithCluster(d.run)})
}

func (d *deleteRecords) read(out *clientcmd.Output) (err error) {
	type entry struct {
		clientcmd.PartitionEntry
		Offset *int64 `json:"offset"`
	}
	d.lines, err = clientcmd.ReadPartitions(out, d.file, func(tp topic.Partition, e entry) error {
		if e.Offset == nil || *e.Offset < -1 {
			return fmt.Errorf(`%s needs an "offset" from 0, or -1 for all its records`, tp)
		}
		d.beforeOffsets[tp] = *e.Offset
		return nil
	})
	return err
}

func (d *deleteRecords) check(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	partitions := clientcmd.SortedPartitions(d.beforeOffsets)
	for _, tp := range partitions {
		if err := cluster.CheckLeader(tp); err != nil {
			return d.lines.WithLine(tp, err)
		}
	}
	ends, err := s.ListOffsets(ctx, partitions, clientcmd.Latest)
	if err != nil {
		return err
	}
	for _, tp := range partitions {
		if d.beforeOffsets[tp] > ends[tp] {
			return d.lines[tp].Errorf("%s ends at offset %d, before %d; give -1 to delete all its records", tp, ends[tp], d.beforeOffsets[tp])
		}
	}
	return d.checkCleanupPolicies(ctx, s, partitions)
}

// checkCleanupPolicies finds a compacted topic, which the brokers would refuse only
// after they had deleted the others' records.
func (d *deleteRecords) checkCleanupPolicies(ctx context.Context, s *clientcmd.Session, partitions []topic.Partition) error {
	for _, ofTopic := range clientcmd.TopicsSet(partitions).Sorted() {
		first := topic.Partition{Topic: ofTopic.Topic, Index: ofTopic.Partitions[0]}
		described, err := s.Configs(ctx, kmsg.ConfigResourceTypeTopic, first.Topic)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			continue // deleting does not need the right to read settings
		} else if err != nil {
			return err
		}
		for _, c := range described[first.Topic] {
			if c.Name == "cleanup.policy" && c.Value != nil && !slices.Contains(clientcmd.SplitList(*c.Value), "delete") {
				return d.lines[first].Errorf("the cleanup.policy of %s does not include delete; take it out of the file, or change that with 'klamm configs'", first.Topic)
			}
		}
	}
	return nil
}

func (d *deleteRecords) run(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	if err := d.check(ctx, s, cluster); err != nil {
		return err
	}
	var wanted kadm.Offsets
	for tp, offset := range d.beforeOffsets {
		wanted.AddOffset(tp.Topic, tp.Index, offset, -1)
	}
	s.Printf("Executing records delete operation\n")
	responses, err := s.Admin.DeleteRecords(ctx, wanted)
	errs, rows := []error{err}, []lowWatermarkRow{}
	for _, r := range responses.Sorted() {
		tp := topic.Partition{Topic: r.Topic, Index: r.Partition}
		if r.Err != nil {
			errs = append(errs, fmt.Errorf("cannot delete the records of %s: %w", tp, r.Err))
			continue
		}
		if len(rows) == 0 {
			s.Printf("Records delete operation completed:\n")
		}
		s.Printf("partition: %s\tlow_watermark: %d\n", tp, r.LowWatermark)
		rows = append(rows, lowWatermarkRow{tp, r.LowWatermark})
	}
	s.PrintJSON(map[string][]lowWatermarkRow{"partitions": rows})
	return errors.Join(errs...)
}
