package znode_test

import (
	"maps"
	"testing"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// FuzzConfig checks that any node is refused, or survives being written back.
func FuzzConfig(f *testing.F) {
	f.Add([]byte(`{"version":1,"config":{"retention.ms":"-1","a<b":"\"\u00e9"}}`))
	f.Add([]byte(`{"version":2,"entity_path":"brokers/<default>"}`))
	f.Add([]byte(`{"version":1,"entity_type":"topics","entity_name":"t"}`))
	f.Add([]byte(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if settings, err := znode.DecodeConfig(data); err == nil {
			if again, err := znode.DecodeConfig(znode.EncodeConfig(settings)); err != nil || !maps.Equal(again, settings) {
				t.Errorf("%q became %q, %v", settings, again, err)
			}
		}
		if path, err := znode.DecodeConfigChange(data); err == nil {
			if again, err := znode.DecodeConfigChange(znode.NotifyConfigChange(path).Data); err != nil || again != path {
				t.Errorf("%q became %q, %v", path, again, err)
			}
		}
	})
}
