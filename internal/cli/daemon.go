package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/cli/daemon"
)

// normalizeDaemonFlag accepts -daemon as Kafka's script does, with one dash.
func normalizeDaemonFlag(args []string) []string {
	if at := slices.Index(args, "-daemon"); at > 0 && args[0] == "server" {
		args = slices.Clone(args)
		args[at] = "--daemon"
	}
	return args
}

func startDaemon(commandLine []string, out, errs io.Writer) error {
	installation, err := daemon.Installation(commandLine[0])
	if err != nil {
		return err
	}
	logPath, err := filepath.Abs(filepath.Join(logDir(installation), "server.log"))
	if err != nil {
		return err
	}
	pid, err := daemon.Spawn(commandLine, logPath, out, errs)
	if err == nil {
		fmt.Fprintf(out, "It runs as process %d, and logs to %s. 'klamm server stop' stops it.\n", pid, logPath)
	}
	return err
}

// logDir is where Kafka's scripts would log, unless Klamm is installed among
// the system's programs.
func logDir(installation string) string {
	if dir := os.Getenv("LOG_DIR"); dir != "" {
		return dir
	}
	if base := filepath.Dir(installation); filepath.Base(installation) == "bin" && !slices.Contains([]string{"/", "/usr", "/usr/local"}, base) {
		return filepath.Join(base, "logs")
	}
	return "logs"
}

// listing is how "server stop" finds a broker. One that cannot be listed, as in
// a container with no writable /tmp, still runs and still obeys SIGTERM.
type listing struct {
	self  daemon.Broker
	entry *daemon.Entry
}

func enlist(commandLine []string, properties string) *listing {
	l := &listing{self: daemon.Broker{Pid: os.Getpid(), ID: -1}}
	var err error
	if l.self.Installation, err = daemon.Installation(commandLine[0]); err == nil && properties != "" {
		l.self.Properties, err = filepath.Abs(properties)
	}
	if err == nil {
		l.entry, _ = daemon.Register(l.self)
	}
	return l
}

func (l *listing) started(brokerID int32) {
	if l.self.ID = brokerID; l.entry != nil {
		_ = l.entry.Update(l.self) // it can still be found by its file
	}
}

func (l *listing) leave() {
	if l.entry != nil {
		_ = l.entry.Remove() // the next search removes what is left
	}
}

func stopCommand(commandLine []string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop [server.properties]",
		Short: "Stop the brokers of this installation, and wait for them",
		Long: `Stop the brokers that this user started through a program or link in the same
directory as this one, and wait until they have. A file or an id picks out one.`,
		Args: optionalFile,
	}
	id := cmd.Flags().Int32("node-id", 0, "stop only the broker with this `id`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		byID := cmd.Flags().Changed("node-id")
		if byID && *id < 0 {
			return clientcmd.UsageError(cmd, "--node-id must be a broker's id, from 0")
		}
		installation, err := daemon.Installation(commandLine[0])
		if err != nil {
			return err
		}
		brokers, err := daemon.Running(installation)
		if err != nil {
			return err
		}
		if len(brokers) == 0 {
			return errors.New("there is no broker to stop among those that this user started from " + clientcmd.Printable(installation))
		}
		chosen := slices.DeleteFunc(slices.Clone(brokers), func(b daemon.Broker) bool {
			return byID && b.ID != *id || len(args) > 0 && !sameFile(args[0], b.Properties)
		})
		if len(chosen) == 0 {
			return fmt.Errorf("there is no such broker to stop; this installation runs %s", clientcmd.JoinWith(brokers, ", "))
		}
		return stopAll(chosen, cmd.OutOrStdout())
	}
	return cmd
}

// stopTimeout is what the systemd unit allows, too.
const stopTimeout = 5 * time.Minute

func stopAll(brokers []daemon.Broker, out io.Writer) error {
	var errs []error
	for _, b := range brokers {
		if err := b.Stop(stopTimeout); err != nil {
			errs = append(errs, err)
			continue
		}
		fmt.Fprintf(out, "Stopped %v.\n", b)
	}
	return errors.Join(errs...)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
