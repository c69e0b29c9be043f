package membership

import (
	"log/slog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/security/auth"
	"github.com/klamm-mq/klamm/internal/sys/network"
	"github.com/klamm-mq/klamm/internal/zk/zookeeper"
)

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
