package zksource

import (
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func FuzzACLNodes(f *testing.F) {
	f.Add([]byte(`{"version":1,"acls":[{"principal":"User:a","permissionType":"Allow","operation":"Read","host":"*"}]}`))
	f.Add([]byte(`{"version":1,"resourceType":"TOPIC","name":"a","patternType":"PREFIXED"}`))
	f.Add([]byte("TOPIC:a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := decodeEntries(data); err == nil && len(entries) > 0 {
			if again, err := decodeEntries(encodeEntries(entries)); err != nil || !slices.Equal(again, entries) {
				t.Errorf("%+v came back as %+v, %v", entries, again, err)
			}
		}
		for _, parent := range []string{literalChanges, prefixedChanges} {
			if p, ok := decodeACLChange(znode.Node{Path: parent + aclChangePrefix, Data: data}); ok && p.Name == "" {
				t.Errorf("%q names a pattern without a name", data)
			}
		}
	})
}
