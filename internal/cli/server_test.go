package cli

import (
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

func TestACopyOfTheFirstSignalDoesNotCutAShutdownShort(t *testing.T) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGUSR1)
	defer signal.Stop(caught)

	began := time.Now()
	ctx, cancel := untilSecondSignal(t.Context(), syscall.SIGUSR1)
	defer cancel()
	for ctx.Err() == nil {
		if err := syscall.Kill(os.Getpid(), syscall.SIGUSR1); err != nil || time.Since(began) > time.Minute {
			t.Fatalf("no signal ended the shutdown: %v", err)
		}
		<-caught
	}
	if took := time.Since(began); took < clientcmd.RepeatedSignalDelay {
		t.Errorf("a signal ended the shutdown after %v", took)
	}
}
