// Package partitions has the small commands that work on partitions:
// leader-election, get-offsets, delete-records and log-dirs. It takes no locks.
package partitions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type election struct {
	*clientcmd.Tool
	electionType, file string
	partition          topic.Partition
	selected           []topic.Partition // empty for all
	lines              clientcmd.PartitionLines
}

// LeaderElection returns the command that stands in for kafka-leader-election.sh.
func LeaderElection() *cobra.Command {
	e := &election{Tool: clientcmd.NewTool(&cobra.Command{
		Use:   "leader-election",
		Short: "Run a preferred or unclean leader election",
		Long: `Elect leaders. A preferred election gives a partition to its first replica, if
that is in sync. An unclean election gives an offline partition to a
replica that is out of sync, and loses the records that this replica lacks.`,
		Example: `  klamm leader-election --bootstrap-server 127.0.0.1:9092 --election-type preferred --all-topic-partitions
  klamm leader-election --bootstrap-server 127.0.0.1:9092 --election-type unclean --topic orders --partition 0`,
	}, "admin.config")}
	flags := e.Flags()
	flags.StringVar(&e.electionType, "election-type", "", "the `kind` of election: preferred or unclean")
	flags.StringVar(&e.partition.Topic, "topic", "", "the `name` of one partition's topic")
	flags.Int32Var(&e.partition.Index, "partition", 0, "that partition's `number`")
	flags.StringVar(&e.file, "path-to-json-file", "", "a `file` such as {\"partitions\":[{\"topic\":\"orders\",\"partition\":0}]}")
	flags.Bool("all-topic-partitions", false, "every partition that needs it")
	e.CompleteFromList("election-type", "preferred", "unclean")
	return e.WithActions(clientcmd.Action{
		Required: []string{"election-type", "topic|path-to-json-file|all-topic-partitions"},
		Prepare:  e.prepare, Run: clientcmd.WithCluster(e.run),
	})
}

func (e *election) prepare(out *clientcmd.Output) (err error) {
	if e.electionType = strings.ToUpper(e.electionType); e.electionType != "PREFERRED" && e.electionType != "UNCLEAN" {
		return e.UsageError("--election-type must be preferred or unclean")
	}
	if e.Given("topic") != e.Given("partition") {
		return e.UsageError("give --topic and --partition together")
	}
	if e.Given("topic") {
		e.selected = []topic.Partition{e.partition}
	}
	if e.Given("path-to-json-file") {
		e.lines, err = clientcmd.ReadPartitions(out, e.file, func(tp topic.Partition, _ clientcmd.PartitionEntry) error {
			e.selected = append(e.selected, tp)
			return nil
		})
	}
	return err
}

func (e *election) run(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	for _, tp := range e.selected {
		if _, err := cluster.Partition(tp); err != nil {
			return e.lines.WithLine(tp, err)
		}
	}
	results, err := e.elect(ctx, s)
	if err != nil {
		return fmt.Errorf("cannot elect leaders: %w", err)
	}

	var elected, unchanged []topic.Partition
	var errs []error
	for _, tp := range clientcmd.SortedPartitions(results) {
		switch err := results[tp]; {
		case err == nil:
			elected = append(elected, tp)
		case errors.Is(err, kerr.ElectionNotNeeded):
			unchanged = append(unchanged, tp)
		default:
			errs = append(errs, explainElection(cluster, tp, err))
		}
	}
	if len(elected) > 0 {
		s.AwaitPropagation(ctx, clientcmd.TopicsSet(elected).Topics(), func(now *clientcmd.Cluster) bool {
			return !slices.ContainsFunc(elected, func(tp topic.Partition) bool {
				before, _ := cluster.Partition(tp)
				after, _ := now.Partition(tp)
				return after.Leader == before.Leader
			})
		})
		s.Printf("Successfully completed leader election (%s) for partitions %s\n", e.electionType, clientcmd.JoinWith(elected, ", "))
	}
	if len(unchanged) > 0 {
		s.Printf("Valid replica already elected for partitions %s\n", clientcmd.JoinWith(unchanged, ", "))
	}
	s.PrintJSON(map[string][]topic.Partition{"elected": clientcmd.NonNil(elected), "unchanged": clientcmd.NonNil(unchanged)})
	return errors.Join(errs...)
}

// elect sends the request itself, since kadm drops the response's own error code.
func (e *election) elect(ctx context.Context, s *clientcmd.Session) (map[topic.Partition]error, error) {
	req := kmsg.NewPtrElectLeadersRequest()
	if e.electionType == "UNCLEAN" {
		req.ElectionType = int8(kadm.ElectLiveReplica)
	}
	for _, t := range clientcmd.TopicsSet(e.selected).Sorted() {
		req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	resp, err := req.RequestWith(ctx, s)
	if err != nil {
		return nil, err
	}
	results := make(map[topic.Partition]error)
	for _, tp := range e.selected {
		results[tp] = errors.New("the controller's response leaves it out")
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			results[topic.Partition{Topic: t.Topic, Index: p.Partition}] = clientcmd.ResponseError(p.ErrorCode, p.ErrorMessage)
		}
	}
	return results, kerr.ErrorForCode(resp.ErrorCode)
}

func explainElection(cluster *clientcmd.Cluster, tp topic.Partition, err error) error {
	p, _ := cluster.Partition(tp)
	switch {
	case len(p.Replicas) == 0:
	case errors.Is(err, kerr.PreferredLeaderNotAvailable):
		err = fmt.Errorf("its preferred replica, on broker %d, is down or out of sync; try again when it is in the ISR", p.Replicas[0])
	case errors.Is(err, kerr.EligibleLeadersNotAvailable):
		err = fmt.Errorf("none of its replicas is running; start one of the brokers %s", clientcmd.Join(p.Replicas))
	}
	return fmt.Errorf("cannot elect a leader for %s: %w", tp, err)
}
