// Package clientcmd is the base of the commands that connect to a cluster: Kafka's
// flag conventions, client settings, the connection, input files, tables and JSON.
//
// A command is a Tool. It runs with a Session, and passes its results to both Printf
// and PrintJSON; --json decides which of the two prints. The package takes no locks.
package clientcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

// kafkaRelease is the release whose tools these commands stand in for. Scripts
// choose their flags by it.
const kafkaRelease = "3.9.0"

// A Tool is a command that connects to a cluster.
type Tool struct {
	*cobra.Command
	// Bootstrap is the value of --bootstrap-server. Prepare may change it.
	Bootstrap string
	// Configure may adjust the settings from the tool's file, and return options for
	// the client. It reports errors with Settings.Fail. A setting that is never read gets
	// a warning.
	Configure func(*Settings) []kgo.Opt

	configFile string
	json       bool
}

// NewTool gives cmd --bootstrap-server, --json, --version and a flag that names a file
// of client settings. That is --command-config, whatever else Kafka's tool calls it.
func NewTool(cmd *cobra.Command, configFlag string) *Tool {
	t := &Tool{Command: cmd}
	cmd.Annotations = map[string]string{toolAnnotation: ""}
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return t.UsageError("unexpected argument %q", args[0])
		}
		return nil
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Version = kafkaRelease
	cmd.SetVersionTemplate("{{.Version}}\n")

	flags := cmd.Flags()
	flags.StringVar(&t.Bootstrap, "bootstrap-server", "", "brokers to connect to, as `host:port,...`")
	flags.StringVar(&t.configFile, configFlag, "", "a `file` of client settings, such as those for TLS and SASL")
	flags.BoolVar(&t.json, "json", false, "print JSON instead of text")
	flags.Bool("version", false, "print the Kafka release whose tool this stands in for")
	if configFlag != "command-config" {
		t.Alias("command-config", configFlag)
	}
	return t
}

// An Action is one thing that a Tool can be told to do.
type Action struct {
	// Flag chooses the action. A tool with a single action may leave it empty.
	Flag, Help string
	// Required and Optional list the action's flags. An item such as
	// "group|all-groups" names flags that exclude each other. A flag that only other
	// actions list is rejected.
	Required, Optional []string
	// Prepare, if set, checks flags and reads files before any connection is made.
	Prepare func(*Output) error
	Run     func(context.Context, *Session) error
}

// WithCluster is the Run of an action that starts from the cluster's metadata.
func WithCluster(run func(context.Context, *Session, *Cluster) error) func(context.Context, *Session) error {
	return func(ctx context.Context, s *Session) error {
		cluster, err := s.Cluster(ctx)
		if err != nil {
			return err
		}
		return run(ctx, s, cluster)
	}
}

// WithActions makes the tool run the one action that its flags select, and returns the
// finished command.
func (t *Tool) WithActions(actions ...Action) *cobra.Command {
	for _, action := range actions {
		if action.Flag != "" {
			t.Flags().Bool(action.Flag, false, action.Help)
		}
	}
	t.completeFromCluster("topic", (*Session).topicNames)
	t.completeFromCluster("topic-list", (*Session).topicNames)
	t.completeFromCluster("group", (*Session).GroupNames)
	t.RunE = func(cmd *cobra.Command, _ []string) error {
		action, err := t.chooseAction(actions)
		if err != nil {
			return err
		}
		out := &Output{Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr(), JSON: t.json}
		if action.Prepare != nil {
			if err := action.Prepare(out); err != nil {
				return err
			}
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), stopSignals()...)
		defer stop()
		// A second signal ends the process at once.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(RepeatedSignalDelay, stop) })()

		session, err := t.connect(ctx, out)
		if err != nil {
			return err
		}
		defer session.Close()
		return errors.Join(AddAdvice(action.Run(ctx, session)), out.writeErr)
	}
	return t.Command
}

// RepeatedSignalDelay is how long a signal counts as a copy of the first. timeout(1) signals
// a process and then its group. A person takes longer to press Ctrl-C again.
const RepeatedSignalDelay = 100 * time.Millisecond

// stopSignals are those on which a command finishes its work, as a JVM does.
func stopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) { // as under nohup
		return []os.Signal{os.Interrupt, syscall.SIGTERM}
	}
	return []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}
}

func (t *Tool) chooseAction(actions []Action) (Action, error) {
	var names []string
	var chosen []Action
	for _, action := range actions {
		names = append(names, action.Flag)
		if action.Flag == "" || t.Given(action.Flag) {
			chosen = append(chosen, action)
		}
	}
	if len(chosen) != 1 {
		return Action{}, t.UsageError("give %s", oneOf(names))
	}
	action := chosen[0]

	allowed := action.flags()
	for _, other := range actions {
		for _, name := range other.flags() {
			if t.Given(name) && !slices.Contains(allowed, name) {
				return Action{}, t.UsageError("--%s goes with --%s, not with --%s", name, other.Flag, action.Flag)
			}
		}
	}
	for _, choice := range slices.Concat(action.Required, action.Optional) {
		names := strings.Split(choice, "|")
		given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !t.Given(name) })
		if len(given) > 1 {
			return Action{}, t.UsageError("--%s and --%s cannot be given together", given[0], given[1])
		}
		if len(given) == 0 && slices.Contains(action.Required, choice) {
			return Action{}, t.UsageError("add %s", oneOf(names))
		}
	}
	return action, nil
}

func (a Action) flags() []string {
	return strings.Split(strings.Join(slices.Concat(a.Required, a.Optional), "|"), "|")
}

func oneOf(flags []string) string {
	last := len(flags) - 1
	if last == 0 {
		return "--" + flags[0]
	}
	return "exactly one of --" + strings.Join(flags[:last], ", --") + " and --" + flags[last]
}

// Given reports whether a flag is on the command line.
func (t *Tool) Given(flag string) bool { return t.Flags().Changed(flag) }

// UsageError returns an error about the command line, which points to the help.
func (t *Tool) UsageError(format string, args ...any) error {
	return UsageError(t.Command, fmt.Sprintf(format, args...))
}

// UsageError is Tool.UsageError for any command. A message that ends in "did you mean
// X?" does not point to the help.
func UsageError(cmd *cobra.Command, message string) error {
	if strings.HasSuffix(message, "?") {
		return errors.New(message)
	}
	return fmt.Errorf("%s; see '%s --help'", message, cmd.CommandPath())
}
