package server

import (
	"io"
	"log/slog"
	"os"

	"github.com/klamm-mq/klamm/internal/cluster/statelog"
)

// logHandler leaves the level to levelFilter.
func logHandler(opts Options, asJSON bool) slog.Handler {
	var out io.Writer = os.Stderr
	if opts.LogOutput != nil {
		out = opts.LogOutput
	}
	everything := &slog.HandlerOptions{Level: slog.LevelDebug}
	switch {
	case opts.Logger != nil:
		return opts.Logger.Handler()
	case asJSON:
		everything.ReplaceAttr = spellOut
		return slog.NewJSONHandler(out, everything)
	case opts.LogOutput != nil:
		return slog.NewTextHandler(out, everything)
	}
	return slog.Default().Handler()
}

func (s *Server) openStateChangeLog() error {
	static := s.settings.Broker()
	if static.StateChangeLog == "" {
		return nil
	}
	file, err := statelog.Open(static.StateChangeLog, s.log)
	if err != nil {
		return err
	}
	s.onClose(file.Close)
	s.log = slog.New(statelog.Tee(s.log.Handler(), logHandler(Options{LogOutput: file}, static.LogAsJSON)))
	return nil
}

// spellOut gives partitions, topic ids and durations the spelling that they have
// in text, where JSON would show their insides.
func spellOut(_ []string, attr slog.Attr) slog.Attr {
	if kind := attr.Value.Kind(); kind == slog.KindAny || kind == slog.KindDuration {
		if named, ok := attr.Value.Any().(interface{ String() string }); ok {
			attr.Value = slog.StringValue(named.String())
		}
	}
	return attr
}
