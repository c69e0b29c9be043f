package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/server"
)

func serverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "server [server.properties]",
		Short: "Run a broker",
		Long: `Run a broker in the foreground, with Kafka's settings.

SIGTERM or Ctrl-C moves its leaderships to other brokers and then stops it.
A second signal cuts the handover short.`,
		Example: `  klamm server config/server.properties
  klamm server --override log.dirs=/var/lib/klamm --override listeners=PLAINTEXT://127.0.0.1:19092`,
		Args: cobra.MaximumNArgs(1),
	}
	runsBroker(cmd)
	return cmd
}

// runsBroker makes cmd run a broker, on the properties file that is its argument.
func runsBroker(cmd *cobra.Command) {
	overrides := overrideFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		settings, err := overrides()
		if err != nil {
			return err
		}
		opts := server.Options{
			Settings: settings,
			// The broker applies klamm.log.level.
			Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug})),
		}
		if len(args) > 0 {
			opts.PropertiesFile = args[0]
		}
		return runBroker(cmd.Context(), opts, cmd.OutOrStdout())
	}
}

// overrideFlag gives cmd the flag --override, and returns the function that reads it.
func overrideFlag(cmd *cobra.Command) func() (map[string]string, error) {
	overrides := cmd.Flags().StringArray("override", nil, "a setting, as `key=value`, that takes precedence over the file's (repeatable)")
	return func() (map[string]string, error) {
		settings := make(map[string]string)
		for i, override := range *overrides {
			key, value, ok := strings.Cut(override, "=")
			if !ok {
				// Its text is left out, as it may be a password.
				return nil, fmt.Errorf("--override number %d must have the form key=value", i+1)
			}
			settings[strings.TrimSpace(key)] = value
		}
		return settings, nil
	}
}

func runBroker(ctx context.Context, opts server.Options, out io.Writer) error {
	stopSignals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	running, stop := signal.NotifyContext(ctx, stopSignals...)
	defer stop()
	broker, err := server.Start(running, opts)
	if err != nil {
		if running.Err() != nil {
			return errors.New("stopped by a signal while starting")
		}
		return err
	}
	greet(out, broker)

	select {
	case err := <-broker.Failed():
		return errors.Join(err, broker.Close())
	case <-running.Done():
	}
	patience, giveUp := signal.NotifyContext(ctx, stopSignals...)
	defer giveUp()
	if err := broker.Shutdown(patience); err != nil {
		return err
	}
	fmt.Fprintf(out, "Klamm broker %d has stopped.\n", broker.BrokerID())
	return nil
}

func greet(out io.Writer, broker *server.Server) {
	fmt.Fprintf(out, "Klamm broker %d is listening on %s\n", broker.BrokerID(), broker.Addr())
	fmt.Fprintf(out, "Its data is in %s\n", strings.Join(broker.LogDirs(), ", "))
	if broker.Embedded() {
		fmt.Fprintf(out, `
Try it with any Kafka client, such as kcat:

  echo hello | kcat -b %[1]s -P -t greetings
  kcat -b %[1]s -C -t greetings -e

Ctrl-C stops it.
`, broker.Addr())
	}
}
