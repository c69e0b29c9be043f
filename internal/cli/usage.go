package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/sys/spelling"
)

// rejectUnknownCommand rejects an argument that is not one of the subcommands.
func rejectUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if !cmd.HasParent() && strings.HasSuffix(args[0], ".properties") {
		return fmt.Errorf("to run a broker on %q, put 'klamm server' before it", args[0])
	}
	return clientcmd.UsageError(cmd, fmt.Sprintf("unknown command %q%s", args[0], spelling.Suggest(args[0], subcommands(cmd))))
}

func subcommands(cmd *cobra.Command) []string {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return names
}

// requireSubcommand makes a command fail without a subcommand. Cobra would print the
// help and exit with 0.
func requireSubcommand(group *cobra.Command) {
	group.Args = rejectUnknownCommand
	group.RunE = func(cmd *cobra.Command, _ []string) error {
		return clientcmd.UsageError(cmd, "add one of the commands "+strings.Join(subcommands(cmd), ", "))
	}
}

// addBuiltIns adds cobra's help and completion commands, and makes every command
// reject an unknown subcommand. The root's output must be set first.
func addBuiltIns(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch {
		case !cmd.Runnable():
			requireSubcommand(cmd)
		case cmd.Name() == "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				found, rest, err := root.Find(args)
				return cmp.Or(err, rejectUnknownCommand(found, rest))
			}
		}
	}
}

func explainFlagError(cmd *cobra.Command, err error) error {
	// After a misspelt command, its flags are unknown too.
	if before := cmd.Flags().Args(); len(before) > 0 {
		if err := cmd.ValidateArgs(before); err != nil {
			return err
		}
	}
	var hint string
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var known []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, "--"+flag.Name) })
		hint = spelling.Suggest("--"+cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), known)
	}
	return clientcmd.UsageError(cmd, err.Error()+hint)
}
