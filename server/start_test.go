package server

import (
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
)

func contents(t *testing.T, dir string) map[string]string {
	files := make(map[string]string)
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != ".lock" {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func TestARefusedStartSaysWhyInOneLineAndTouchesNoData(t *testing.T) {
	opts := testOptions(t)
	dir := opts.Settings["log.dirs"]
	first := startBroker(t, opts)
	raw := connect(t, first)
	raw.createTopic("orders", 1)
	raw.append("orders", plainBatch("precious"))

	refused := func(err error, cause string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "\n") {
			t.Errorf("error = %v, want one line that mentions %q", err, cause)
		}
	}
	_, err := Start(t.Context(), opts)
	refused(err, dir)
	must(t, first.Close())
	before := contents(t, dir)

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for setting, cause := range map[string]string{
		"listeners=PLAINTEXT://" + taken.Addr().String(): "in use",
		"broker.id=5":       "broker.id",
		"num.partitions=no": "num.partitions",
	} {
		_, err := Start(t.Context(), with(opts, setting))
		refused(err, cause)
	}
	_, err = Environment{Store: memstore.New()}.Start(t.Context(), opts)
	refused(err, "cluster")
	if !maps.Equal(contents(t, dir), before) {
		t.Fatal("the data directory has changed")
	}
	equal(t, "records", values(t, connect(t, startBroker(t, opts)).fetch(fetchRequest("orders", 0)).RecordBatches), "precious")
}

func TestABrokerThatLosesItsLastDiskSaysSo(t *testing.T) {
	disk := memfs.New()
	s, err := Environment{FS: disk, Store: memstore.New()}.Start(t.Context(), testOptions(t))
	must(t, err)
	defer s.Close()
	raw := connect(t, s)
	raw.createTopic("orders", 1)
	disk.Halt()
	raw.produce(produceRequest("orders", plainBatch("a")))
	select {
	case err := <-s.Failed():
		equal(t, "caused by EIO", errors.Is(err, syscall.EIO), true)
	case <-time.After(testTimeout):
		t.Fatal("the broker carries on without a disk")
	}
}
