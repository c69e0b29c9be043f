package dynconfig

import (
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// rootLogger is the only logger that a broker has.
const rootLogger = "root"

// logLevels are log4j's, rising.
var logLevels = [...]struct {
	name  string
	level slog.Level
}{
	{"TRACE", slog.LevelDebug - 4},
	{"DEBUG", slog.LevelDebug},
	{"INFO", slog.LevelInfo},
	{"WARN", slog.LevelWarn},
	{"ERROR", slog.LevelError},
	{"FATAL", slog.LevelError + 4},
}

func (s *Service) describeLogger() config.Entry {
	name := logLevels[0].name
	for _, l := range logLevels {
		if l.level <= s.LogLevel.Level() {
			name = l.name
		}
	}
	return config.Entry{Name: rootLogger, Value: &name, Source: kmsg.ConfigSourceDynamicBrokerLoggerConfig}
}

// alterLogger changes the level until the broker restarts, as in Kafka.
func (s *Service) alterLogger(a alteration, validateOnly bool) error {
	if err := s.checkBrokerName(a.name); err != nil || len(a.edits) == 0 {
		return err
	}
	for _, e := range a.edits {
		if e.name != rootLogger && (e.op == opSet || e.op == opDelete) {
			return apierr.New(kerr.InvalidConfig, "there is no logger %q; the only one is %q", e.name, rootLogger)
		}
		if e.op != opSet {
			return apierr.New(kerr.InvalidRequest, "a logger's level can only be set")
		}
	}
	// Names are distinct, so there is just one edit.
	value := *a.edits[0].value
	for _, l := range logLevels {
		if l.name != value {
			continue
		}
		if !validateOnly {
			s.Logger.Warn("changing the log level", "to", value)
			s.LogLevel.Set(l.level)
		}
		return nil
	}
	return apierr.New(kerr.InvalidConfig, "%q is not a log level; use TRACE, DEBUG, INFO, WARN, ERROR or FATAL", value)
}
