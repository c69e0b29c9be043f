package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// releaseVersion is set by the linker in the builds of "make dist".
var releaseVersion string

func version() string {
	var fromModule string
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "(devel)" {
		fromModule = build.Main.Version
	}
	return fmt.Sprintf("%s (compatible with Apache Kafka 3.9; %s %s/%s)",
		cmp.Or(releaseVersion, fromModule, "development"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print Klamm's version",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "klamm version", version()) },
	}
}
