package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/cli/brokercmd"
	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

// stopTimeout equals the systemd unit's TimeoutStopSec.
const stopTimeout = 5 * time.Minute

// StopCommand returns "klamm server stop". program is the command line's first word.
func StopCommand(program string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop [server.properties]",
		Short: "Stop the brokers of this installation, and wait for them",
		Long: `Stop the brokers that this user started through a program or link in the same
directory as this one, and wait for them. A file or an id selects one.`,
		Args: brokercmd.OptionalFile,
	}
	id := cmd.Flags().Int32("node-id", 0, "stop only the broker with this `id`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		byID := cmd.Flags().Changed("node-id")
		if byID && *id < 0 {
			return clientcmd.UsageError(cmd, "--node-id must be a broker's id, from 0")
		}
		installation, err := Installation(program)
		if err != nil {
			return err
		}
		brokers, err := Running(installation)
		if err != nil {
			return err
		}
		if len(brokers) == 0 {
			return errors.New("there is no broker to stop among those that this user started from " + clientcmd.Printable(installation))
		}
		selected := slices.DeleteFunc(slices.Clone(brokers), func(b Broker) bool {
			return byID && b.ID != *id || len(args) > 0 && !sameFile(args[0], b.Properties)
		})
		if len(selected) == 0 {
			return fmt.Errorf("there is no such broker to stop; this installation runs %s", clientcmd.JoinWith(brokers, ", "))
		}
		var errs []error
		for _, b := range selected {
			if err := b.Stop(cmd.Context(), stopTimeout); err != nil {
				errs = append(errs, err)
				continue
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Stopped %v.\n", b)
		}
		return errors.Join(errs...)
	}
	return cmd
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Stop asks the broker to shut down, and waits until it has.
func (b Broker) Stop(ctx context.Context, timeout time.Duration) error {
	file, err := os.Open(b.entry)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if isUnlocked(file) {
		return nil // it has ended since it was listed
	}
	if err := syscall.Kill(b.Pid, syscall.SIGTERM); err != nil {
		return fmt.Errorf("cannot signal %v: %w", b, err)
	}
	// The lock is polled, because flock has no timeout.
	if !clientcmd.Await(ctx, timeout, func(context.Context) bool { return isUnlocked(file) }) {
		return fmt.Errorf("%v is still running %v after SIGTERM; see its log, or end it with kill -9", b, timeout)
	}
	return nil
}
