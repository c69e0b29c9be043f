package partitions

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

// The fields are in the order of Kafka's output.
type (
	dirsReport struct {
		Brokers []brokerDirs `json:"brokers"`
		Version int          `json:"version"`
	}
	brokerDirs struct {
		Broker  int32    `json:"broker"`
		LogDirs []logDir `json:"logDirs"`
	}
	logDir struct {
		Partitions []replicaInfo `json:"partitions"`
		Error      *string       `json:"error"`
		LogDir     string        `json:"logDir"`
	}
	replicaInfo struct {
		Partition string `json:"partition"`
		Size      int64  `json:"size"`
		OffsetLag int64  `json:"offsetLag"`
		IsFuture  bool   `json:"isFuture"`
	}
)

type logDirs struct {
	*clientcmd.Tool
	brokers, topics string
}

// LogDirs returns the command that stands in for kafka-log-dirs.sh.
func LogDirs() *cobra.Command {
	l := &logDirs{Tool: clientcmd.NewTool(&cobra.Command{
		Use:   "log-dirs",
		Short: "Show which directory holds each replica, and its size",
		Example: `  klamm log-dirs --bootstrap-server 127.0.0.1:9092 --describe --topic-list orders
  klamm log-dirs --bootstrap-server 127.0.0.1:9092 --describe --broker-list 0 --json`,
	}, "command-config")}
	l.Flags().StringVar(&l.brokers, "broker-list", "", "broker `ids`, as in 0,1 (default: all)")
	l.Flags().StringVar(&l.topics, "topic-list", "", "topic `names`, as in orders,logs (default: all)")
	return l.WithActions(clientcmd.Action{Flag: "describe", Help: "describe the log directories", Run: clientcmd.WithCluster(l.run)})
}

func (l *logDirs) run(ctx context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	brokers, topics := cluster.BrokerIDs(), clientcmd.SplitList(l.topics)
	if l.brokers != "" {
		var err error
		if brokers, err = clientcmd.ParseIDs(l.brokers, ","); err != nil {
			return l.UsageError("--broker-list %v", err)
		}
		if err := cluster.CheckBrokers(brokers...); err != nil {
			return err
		}
		slices.Sort(brokers)
	}
	// Only a warning, as the files of a deleted topic may still be there.
	for _, name := range topics {
		if _, err := cluster.Topic(name); err != nil {
			s.Warn("%v", err)
		}
	}

	s.Printf("Querying brokers for log directories information\n")
	report := dirsReport{Version: 1}
	for _, broker := range brokers {
		dirs, err := s.LogDirs(ctx, broker)
		if err != nil {
			return err
		}
		described := brokerDirs{Broker: broker}
		for _, dir := range dirs {
			described.LogDirs = append(described.LogDirs, describeDir(dir, topics))
		}
		report.Brokers = append(report.Brokers, described)
	}
	s.Printf("Received log directory information from brokers %s\n%s\n", clientcmd.Join(brokers), clientcmd.Marshal(report))
	s.PrintJSON(report)
	return nil
}

func describeDir(dir kadm.DescribedLogDir, topics []string) logDir {
	described := logDir{LogDir: dir.Dir, Partitions: []replicaInfo{}}
	if errors.Is(dir.Err, kerr.KafkaStorageError) {
		described.Error = new("org.apache.kafka.common.errors.KafkaStorageException")
	} else if dir.Err != nil {
		described.Error = new(dir.Err.Error())
	}
	for _, r := range dir.Topics.Sorted() {
		if len(topics) == 0 || slices.Contains(topics, r.Topic) {
			described.Partitions = append(described.Partitions, replicaInfo{fmt.Sprintf("%s-%d", r.Topic, r.Partition), r.Size, r.OffsetLag, r.IsFuture})
		}
	}
	return described
}
