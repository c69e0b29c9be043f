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

type deletion struct {
	file   string
	places clientcmd.Places
	before map[topic.Partition]int64
}

type trimmedRow struct {
	clientcmd.Partition
	LowWatermark int64 `json:"low_watermark"`
}

// DeleteRecords returns the command that stands in for kafka-delete-records.sh.
func DeleteRecords() *cobra.Command {
	t := clientcmd.NewTool(&cobra.Command{
		Use:   "delete-records",
		Short: "Delete the records before an offset",
		Long: `Delete each partition's records before an offset, for good. The offset -1
deletes them all. A file with any fault deletes nothing.`,
		Example: `  echo '{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":100}]}' > trim.json
  klamm delete-records --bootstrap-server 127.0.0.1:9092 --offset-json-file trim.json`,
	}, "command-config")
	d := &deletion{places: clientcmd.Places{}, before: map[topic.Partition]int64{}}
	t.Flags().StringVar(&d.file, "offset-json-file", "", "the `file` of partitions and offsets")
	return t.Does(clientcmd.Action{Needs: []string{"offset-json-file"}, Prepare: d.read, Run: d.run})
}

func (d *deletion) read(out *clientcmd.Output) error {
	type entry struct {
		clientcmd.PartitionEntry
		Offset *int64 `json:"offset"`
	}
	return clientcmd.ReadJSONList(out, d.file, "partitions", func(place clientcmd.Place, e entry) error {
		tp, err := d.places.Add(place, e.PartitionEntry)
		if err != nil {
			return err
		}
		if e.Offset == nil || *e.Offset < -1 {
			return fmt.Errorf(`%s needs an "offset" from 0, or -1 for all its records`, tp)
		}
		d.before[tp] = *e.Offset
		return nil
	})
}

func (d *deletion) check(ctx context.Context, s *clientcmd.Session) error {
	cluster, err := s.Cluster(ctx)
	if err != nil {
		return err
	}
	partitions := clientcmd.Sorted(d.before)
	for _, tp := range partitions {
		if err := cluster.CheckLeader(tp); err != nil {
			return d.places.Locate(tp, err)
		}
	}
	ends, err := s.ListOffsets(ctx, partitions, clientcmd.Latest)
	if err != nil {
		return err
	}
	for _, tp := range partitions {
		if d.before[tp] > ends[tp] {
			return d.places[tp].Errorf("%s ends at offset %d, before %d; give -1 to delete all its records", tp, ends[tp], d.before[tp])
		}
	}
	return d.checkPolicies(ctx, s, partitions)
}

// checkPolicies finds a compacted topic, which the brokers would refuse only
// after they had trimmed the others.
func (d *deletion) checkPolicies(ctx context.Context, s *clientcmd.Session, partitions []topic.Partition) error {
	for _, run := range clientcmd.ByTopic(partitions) {
		first := run[0]
		described, err := s.Configs(ctx, kmsg.ConfigResourceTypeTopic, first.Topic)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			continue // deleting does not need the right to read settings
		} else if err != nil {
			return err
		}
		for _, c := range described[first.Topic] {
			if c.Name == "cleanup.policy" && c.Value != nil && !slices.Contains(clientcmd.Split(*c.Value), "delete") {
				return d.places[first].Errorf("the cleanup.policy of %s does not include delete; take it out of the file, or change that with 'klamm configs'", first.Topic)
			}
		}
	}
	return nil
}

func (d *deletion) run(ctx context.Context, s *clientcmd.Session) error {
	if err := d.check(ctx, s); err != nil {
		return err
	}
	var wanted kadm.Offsets
	for tp, offset := range d.before {
		wanted.AddOffset(tp.Topic, tp.Index, offset, -1)
	}
	s.Printf("Executing records delete operation\n")
	answers, err := s.Admin.DeleteRecords(ctx, wanted)
	faults, rows := []error{err}, []trimmedRow{}
	for _, r := range answers.Sorted() {
		tp := topic.Partition{Topic: r.Topic, Index: r.Partition}
		if r.Err != nil {
			faults = append(faults, fmt.Errorf("cannot delete the records of %s: %w", tp, r.Err))
			continue
		}
		if len(rows) == 0 {
			s.Printf("Records delete operation completed:\n")
		}
		s.Printf("partition: %s\tlow_watermark: %d\n", tp, r.LowWatermark)
		rows = append(rows, trimmedRow{clientcmd.Partition(tp), r.LowWatermark})
	}
	s.Report(map[string][]trimmedRow{"partitions": rows})
	return errors.Join(faults...)
}
