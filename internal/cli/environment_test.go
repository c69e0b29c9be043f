package cli

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEnvironmentVariablesAreSpeltAsInKafkasImage(t *testing.T) {
	got := settingsFromEnv([]string{
		"KAFKA_LOG_DIRS=/data", "KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___256_SASL_JAAS_CONFIG=a=b", "KAFKA_BROKER_RACK=",
		"KAFKA_HEAP_OPTS=-Xmx1G", "KAFKA_OPTS=-Dx", "KAFKA_PORT=tcp://kafka:9092", "KAFKA_HOME=/opt/kafka", "PATH=/bin",
	})
	want := map[string]string{"log.dirs": "/data", "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": "a=b", "broker.rack": ""}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
