package flush

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/logstore/internal/files"
)

const volume files.Volume = 1

// fakeVolume ends each sync with the next error that it is sent.
type fakeVolume struct {
	sharedSync
	t                 *testing.T
	outcomes, answers chan error
}

func withVolume(t *testing.T, test func(*fakeVolume)) {
	synctest.Test(t, func(t *testing.T) {
		v := &fakeVolume{t: t, outcomes: make(chan error), answers: make(chan error, 100)}
		v.syncVolume = func() (files.Volume, error) { return volume, <-v.outcomes }
		v.flushing.Store(minSharers)
		test(v)
	})
}

func (v *fakeVolume) join(logs int, of files.Volume) {
	for range logs {
		go func() { v.answers <- v.await(of, func(job func()) bool { go job(); return true }) }()
	}
	synctest.Wait()
}

func (v *fakeVolume) wantAnswers(count int, want error) {
	v.t.Helper()
	if synctest.Wait(); len(v.answers) != count {
		v.t.Fatalf("%d logs were answered, want %d", len(v.answers), count)
	}
	for range count {
		if err := <-v.answers; !errors.Is(err, want) {
			v.t.Fatalf("a log was told %v, want %v", err, want)
		}
	}
}

func (v *fakeVolume) wantPays(want bool) {
	v.t.Helper()
	if synctest.Wait(); v.pays() != want {
		v.t.Fatalf("whether logs share syncs = %v", !want)
	}
}

func TestASyncCoversOnlyTheLogsOfItsVolumeThatCameBeforeItBegan(t *testing.T) {
	withVolume(t, func(v *fakeVolume) {
		v.join(1, volume)
		v.join(50, volume)
		v.outcomes <- nil
		v.wantAnswers(1, nil)
		v.join(3, volume+1)
		v.outcomes <- nil
		v.wantAnswers(50, nil)
		v.join(4, volume)
		v.outcomes <- nil
		v.wantAnswers(3, errNotShared)
		v.outcomes <- syscall.EIO
		v.wantAnswers(4, syscall.EIO)
	})
}

func TestLogsSyncByThemselvesWhileFewWaitOrTheVolumeIsSlow(t *testing.T) {
	withVolume(t, func(v *fakeVolume) {
		v.wantPays(true)
		v.join(1, volume)
		time.Sleep(2 * minPatience)
		v.wantAnswers(1, errNotShared)
		v.wantPays(false)
		v.outcomes <- nil
		v.wantPays(false)
		time.Sleep(pauseFactor * 2 * minPatience)
		v.wantPays(true)

		v.flushing.Store(minSharers - 1)
		time.Sleep(shareFor)
		v.wantPays(false)
	})
}
