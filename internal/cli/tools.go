package cli

import (
	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/cli/acls"
	"github.com/klamm-mq/klamm/internal/cli/configs"
	"github.com/klamm-mq/klamm/internal/cli/console"
	"github.com/klamm-mq/klamm/internal/cli/groups"
	"github.com/klamm-mq/klamm/internal/cli/partitions"
	"github.com/klamm-mq/klamm/internal/cli/perf"
	"github.com/klamm-mq/klamm/internal/cli/reassign"
	"github.com/klamm-mq/klamm/internal/cli/topics"
)

// clientCommands are those that stand in for Kafka's client-side tools.
func clientCommands() []*cobra.Command {
	return []*cobra.Command{
		topics.Command(), console.Producer(), console.Consumer(), groups.Command(), configs.Command(), reassign.Command(),
		partitions.LeaderElection(), partitions.GetOffsets(), partitions.DeleteRecords(), partitions.LogDirs(), acls.Command(),
		perf.Producer(), perf.Consumer(),
	}
}
