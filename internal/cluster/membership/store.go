package membership

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/security/auth"
	"github.com/klamm-mq/klamm/internal/sys/network"
	"github.com/klamm-mq/klamm/internal/zk/embedded"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/internal/zk/zookeeper"
)

// Store is where a cluster keeps its metadata.
type Store = znode.Store

// StoreOptions configures OpenStore.
type StoreOptions struct {
	// LogDirs exist, and the caller holds their locks.
	LogDirs []string
	// Stored is nil if they are new.
	Stored *Identity
	// ZooKeeper is used if its Connect is set.
	ZooKeeper zookeeper.Options
}

// OpenStore picks the broker's store, and writes nothing: ZooKeeper,
// or else the embedded store. It refuses log directories that were
// made with the other kind, so that a mistyped key cannot orphan their data.
//
// Write the directories' identity only after Join. The embedded store is then
// on disk first, so a crash never leaves an identity without its store.
func OpenStore(options StoreOptions) (znode.Store, error) {
	found, unreadable := findEmbedded(options.LogDirs)
	switch {
	case options.ZooKeeper.Connect != "" && len(found) > 0:
		return nil, fmt.Errorf("zookeeper.connect is set, but %s shows that this log directory belongs to a standalone broker's own cluster; move it to ZooKeeper with 'klamm metadata export' and 'import', or remove zookeeper.connect", found[0])
	case options.ZooKeeper.Connect != "":
		// An unreadable directory is only a failed disk, which a cluster outlives.
		return zookeeper.New(options.ZooKeeper)
	case len(found) > 1:
		return nil, fmt.Errorf("%s and %s are the metadata of different standalone brokers; list only one broker's directories in log.dirs", found[0], found[1])
	case len(found) == 1:
		return embedded.Open(found[0])
	case unreadable != nil:
		return nil, fmt.Errorf("cannot look for the metadata store: %w", unreadable)
	case len(options.LogDirs) == 0:
		return nil, errors.New("the metadata store needs a log directory")
	case options.Stored != nil:
		return nil, fmt.Errorf("the log directory %s belongs to a ZooKeeper cluster (cluster id %q), but zookeeper.connect is not set; set it, or, if this was a standalone broker, put its %s back",
			options.LogDirs[0], options.Stored.ClusterID, embedded.FileName)
	default:
		return embedded.Open(filepath.Join(options.LogDirs[0], embedded.FileName))
	}
}

// findEmbedded looks in every directory, since their order may have changed.
func findEmbedded(dirs []string) (found []string, unreadable error) {
	for _, dir := range dirs {
		path := filepath.Join(dir, embedded.FileName)
		if _, err := os.Stat(path); err == nil {
			found = append(found, path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			unreadable = err
		}
	}
	return found, unreadable
}

// ZooKeeperOptions say how a broker with these settings reaches ZooKeeper. Its
// login may be in a JAAS file that javaOptions, the value of KAFKA_OPTS, names.
func ZooKeeperOptions(b *config.Broker, net network.Network, javaOptions string, logger *slog.Logger) (zookeeper.Options, error) {
	security, err := auth.NewZooKeeper(b, javaOptions)
	return zookeeper.Options{
		Connect:        b.ZooKeeperConnect,
		SessionTimeout: b.ZooKeeperSessionTimeout,
		ConnectTimeout: b.ZooKeeperConnectionTimeout,
		Dial:           net.Dial,
		Security:       security,
		Logger:         logger,
	}, err
}
