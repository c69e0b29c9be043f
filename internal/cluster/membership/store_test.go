package membership

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/testing/zktest"
	"github.com/klamm-mq/klamm/internal/zk/embedded"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/storetest"
	"github.com/klamm-mq/klamm/internal/zk/zookeeper"
)

// startOnce takes a broker as far as its registration, and stops it.
func startOnce(t *testing.T, options StoreOptions) (*Member, error) {
	store, err := OpenStore(options)
	if err != nil {
		return nil, err
	}
	m, err := Join(t.Context(), Options{Store: store, Stored: options.Stored, Settings: &config.Broker{ZooKeeperSessionTimeout: time.Minute}, Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		err = errors.Join(m.Register(t.Context(), at(1), ""), m.Close())
	}
	return m, errors.Join(err, store.Close())
}

func TestAStandaloneBrokerFindsItsStoreAgain(t *testing.T) {
	a, b := t.TempDir(), t.TempDir()
	last, err := startOnce(t, StoreOptions{LogDirs: []string{a, b}})
	storetest.Must(t, err)
	identity := &Identity{ClusterID: last.ClusterID()}
	for name, options := range map[string]StoreOptions{
		"after a crash before the identity was written": {LogDirs: []string{a, b}},
		"as usual":                       {LogDirs: []string{a, b}, Stored: identity},
		"with its directories reordered": {LogDirs: []string{b, a}, Stored: identity},
	} {
		m, err := startOnce(t, options)
		storetest.Must(t, err)
		if m.ClusterID() != identity.ClusterID || m.Epoch() <= last.Epoch() {
			t.Errorf("%s: epoch %d of %s follows %d of %s", name, m.Epoch(), m.ClusterID(), last.Epoch(), identity.ClusterID)
		}
		last = m
	}
}

func TestDirectoriesOfTheOtherKindAreRefused(t *testing.T) {
	standalone, another, clustered := t.TempDir(), t.TempDir(), t.TempDir()
	for _, dir := range []string{standalone, another} {
		_, err := startOnce(t, StoreOptions{LogDirs: []string{dir}})
		storetest.Must(t, err)
	}
	foreign := &Identity{ClusterID: "theirs"}

	_, err := startOnce(t, StoreOptions{LogDirs: []string{clustered}, Stored: foreign})
	wantError(t, err, clustered, "zookeeper.connect is not set")
	_, err = OpenStore(StoreOptions{LogDirs: []string{clustered, standalone}, ZooKeeper: memstore.New()})
	wantError(t, err, filepath.Join(standalone, embedded.FileName), "zookeeper.connect is set")
	_, err = startOnce(t, StoreOptions{LogDirs: []string{standalone, another}})
	wantError(t, err, standalone, another)
	_, err = startOnce(t, StoreOptions{LogDirs: []string{standalone}, Stored: foreign})
	wantError(t, err, `"theirs"`)
	if entries, _ := os.ReadDir(clustered); len(entries) > 0 {
		t.Errorf("a refused directory gained %v", entries)
	}
}

func TestOnRealZooKeeper(t *testing.T) {
	addr := zktest.Start(t).Addr
	start := func(stored *Identity) (*Member, error) {
		chrooted, err := zookeeper.New(zookeeper.Options{Connect: addr + "/kafka"})
		storetest.Must(t, err)
		return startOnce(t, StoreOptions{ZooKeeper: chrooted, Stored: stored})
	}
	_, err := start(&Identity{ClusterID: "theirs"})
	wantError(t, err, `"theirs"`, "no cluster")
	outside, err := zookeeper.New(zookeeper.Options{Connect: addr})
	storetest.Must(t, err)
	if storetest.Read(t, storetest.Connect(t, outside), "/kafka").Exists {
		t.Error("a refused broker created its chroot")
	}

	first, err := start(nil)
	storetest.Must(t, err)
	second, err := start(&Identity{ClusterID: first.ClusterID()})
	storetest.Must(t, err)
	if second.Epoch() <= first.Epoch() {
		t.Errorf("epoch %d follows %d", second.Epoch(), first.Epoch())
	}
}
