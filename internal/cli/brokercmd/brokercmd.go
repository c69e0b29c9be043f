// Package brokercmd parses the properties file argument and --override, for the
// server, check and metadata commands. It takes no locks.
package brokercmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/config"
)

// OverrideFlag adds --override to cmd. The function that it returns combines
// that flag with the properties file among the command's arguments.
func OverrideFlag(cmd *cobra.Command) func(args []string) (config.Sources, error) {
	pairs := cmd.Flags().StringArray("override", nil, "a setting, as `key=value`, that takes precedence over the file's (repeatable)")
	return func(args []string) (config.Sources, error) {
		overrides := clientcmd.NewSettings()
		overrides.SetPairs("override", *pairs)
		sources := config.Sources{Overrides: overrides.All()}
		if len(args) > 0 {
			sources.File = args[0]
		}
		return sources, overrides.Err()
	}
}

// OneFile requires a properties file as the only argument.
func OneFile(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return clientcmd.UsageError(cmd, "name a broker's properties file")
	}
	return OptionalFile(cmd, args)
}

// OptionalFile accepts a properties file, or no argument. It rejects an empty name,
// as from an unset shell variable, which would select the default broker instead.
func OptionalFile(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 1:
		return clientcmd.UsageError(cmd, fmt.Sprintf("give one properties file, not %q and %q", args[0], args[1]))
	case slices.Contains(args, ""):
		return clientcmd.UsageError(cmd, "the name of the properties file is empty")
	}
	return nil
}
