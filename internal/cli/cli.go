// Package cli is the klamm command: its flags, its output and its exit codes.
// It takes no locks.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/cli/dumplog"
	"github.com/klamm-mq/klamm/internal/cli/status"
)

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// exitCode ends a command that has already said what went wrong.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// Main runs the command line args, whose first is the program's name, and
// returns the exit code.
func Main(args []string, streams Streams) int {
	err := run(context.Background(), args, streams)
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
		return int(code)
	}
	for line := range strings.Lines(strings.TrimSpace(err.Error())) {
		fmt.Fprintln(streams.Err, "klamm:", strings.TrimSuffix(line, "\n"))
	}
	return 1
}

func run(ctx context.Context, commandLine []string, streams Streams) error {
	root := rootCommand(commandLine)
	args, err := resolveLink(commandLine)
	if err != nil {
		return err
	}
	if args, err = clientcmd.Normalize(root, args); err != nil {
		return err
	}
	root.SetArgs(normalizeDaemonFlag(args))
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)
	addBuiltIns(root)
	return root.ExecuteContext(ctx)
}

func rootCommand(commandLine []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "klamm",
		Short: "A message broker that speaks Apache Kafka's protocol",
		Long: `Klamm is a message broker that can stand wherever an Apache Kafka 3.9 broker in
ZooKeeper mode stands.

With no command it runs one broker on 127.0.0.1:9092, with its data in ./klamm-data.`,
		Args:          rejectUnknownCommand,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	setBrokerRun(root, commandLine)
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(serverCommand(commandLine), metadataCommand(), versionCommand(), scriptsCommand(), checkCommand(), status.Command(), dumpLogCommand())
	root.AddCommand(clientCommands()...)
	return root
}

func dumpLogCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "dump-log --files FILE[,FILE...]",
		Short:              "Print log segments, indexes and snapshots",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return exitCode(dumplog.Main(args, cmd.OutOrStdout(), cmd.ErrOrStderr()))
		},
	}
}
