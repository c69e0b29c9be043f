// Package lograte rate-limits log lines, so that clients cannot flood the log. Its one
// lock is held only to count a line.
package lograte

import (
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"
)

const (
	burstLines     = 100
	linesPerSecond = 10
)

// Limit returns a logger that drops lines beyond a steady rate. The next line
// that passes counts them in its attribute "suppressed".
func Limit(logger *slog.Logger) *slog.Logger {
	return slog.New(handler{logger.Handler(), rate.NewLimiter(linesPerSecond, burstLines), new(atomic.Int64)})
}

type handler struct {
	slog.Handler
	limiter    *rate.Limiter
	suppressed *atomic.Int64
}

func (h handler) Handle(ctx context.Context, line slog.Record) error {
	if !h.limiter.Allow() {
		h.suppressed.Add(1)
		return nil
	}
	if n := h.suppressed.Swap(0); n > 0 {
		line = line.Clone()
		line.AddAttrs(slog.Int64("suppressed", n))
	}
	return h.Handler.Handle(ctx, line)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.Handler = h.Handler.WithAttrs(attrs)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.Handler = h.Handler.WithGroup(name)
	return h
}
