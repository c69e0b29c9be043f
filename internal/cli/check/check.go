// Package check is "klamm check", which tells whether Klamm can replace an Apache
// Kafka broker, from its settings, its log directories, ZooKeeper and the other
// brokers. It only reads, so it may run beside the broker. It takes no locks.
package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/network"
	"github.com/klamm-mq/klamm/internal/sys/vfs"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Severity says what a finding means for replacing the broker.
type Severity string

// The severities.
const (
	// OK is information only.
	OK Severity = "ok"
	// Warning is something that will differ, or that could not be checked.
	Warning Severity = "warning"
	// Blocker means that Klamm would not start, or would do harm.
	Blocker Severity = "blocker"
)

// Area is what a finding is about.
type Area string

// The areas, in the order of a Report.
const (
	Settings   Area = "settings"
	LogDirs    Area = "log directories"
	ZooKeeper  Area = "ZooKeeper"
	Partitions Area = "partitions"
	Security   Area = "security"
	Brokers    Area = "brokers"
)

// A Finding is one line of a Report. Its text may quote names from the disk or
// from ZooKeeper, but no secret.
type Finding struct {
	Area     Area     `json:"area"`
	Severity Severity `json:"severity"`
	Text     string   `json:"text"`
}

// A Report lists findings, with those of one area together.
type Report []Finding

// Count returns the number of findings of one severity.
func (r Report) Count(severity Severity) (count int) {
	for _, finding := range r {
		if finding.Severity == severity {
			count++
		}
	}
	return count
}

// checker is the state of one run. Each step adds findings, and stores what later
// steps need.
type checker struct {
	Options
	report Report
	area   Area

	settings  *config.Live
	brokerID  int32  // negative if it has none yet
	clusterID string // of the log directories; empty if they are new
	replicas  map[topic.Partition]replica
}

// Options say which broker to check, and where to look.
type Options struct {
	Sources config.Sources
	// JavaOptions comes from auth.BrokerJavaOptions.
	JavaOptions string
	FS          vfs.FS
	Network     network.Network
	// Store, if set, is read in place of the ZooKeeper that the settings name.
	Store znode.Store
}

// Run checks a broker.
func Run(ctx context.Context, options Options) Report {
	c := &checker{Options: options, replicas: map[topic.Partition]replica{}}
	if c.checkSettings() {
		c.checkLogDirs()
		if err := c.checkZooKeeper(ctx); err != nil {
			c.addBlockers(err)
		}
	}
	return c.report
}

func (c *checker) add(severity Severity, format string, args ...any) {
	c.report = append(c.report, Finding{c.area, severity, fmt.Sprintf(format, args...)})
}

// addList adds one finding for many names, unless there are none.
func (c *checker) addList(severity Severity, what string, names []string) {
	if len(names) > 0 {
		c.add(severity, "%s: %s", what, clientcmd.JoinFirstFew(names))
	}
}

// addBlockers adds a blocker for each line of an error.
func (c *checker) addBlockers(err error) {
	for line := range strings.Lines(err.Error()) {
		c.add(Blocker, "%s", strings.TrimSpace(line))
	}
}

// checkSettings reports whether the settings are valid, so that the checks can go on.
func (c *checker) checkSettings() bool {
	c.area = Settings
	static, warnings, err := config.Load(c.Sources)
	for _, warning := range warnings {
		c.add(Warning, "%s", warning)
	}
	if err != nil {
		c.addBlockers(err)
		c.add(Warning, "nothing else was checked; correct these, or try other values with --override")
		return false
	}
	broker := static.Broker()
	if broker.Embedded() {
		c.add(Blocker, "zookeeper.connect is not set, so this is not a broker of a ZooKeeper-mode cluster")
		return false
	}
	c.settings, c.brokerID = config.NewLive(static), broker.ID
	if err := static.CheckStart(); err != nil {
		c.addBlockers(err)
		return true
	}
	c.add(OK, "Klamm accepts them, and will speak inter-broker protocol %s", broker.InterBrokerProtocol)
	return true
}
