package metadata

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func treeWrittenByKafka(t testing.TB) Tree {
	text, err := os.ReadFile("../../../logstore/testdata/cluster/znodes.json")
	must(t, err)
	tree, err := Decode(text)
	must(t, err)
	return tree
}

func emptyStore(t *testing.T) (*memstore.Store, znode.Session) {
	store := memstore.New()
	session, err := store.Connect(t.Context())
	must(t, err)
	return store, session
}

func wantTree(t *testing.T, session znode.Session, want Tree) {
	t.Helper()
	stored, err := Read(t.Context(), session)
	must(t, err)
	var file bytes.Buffer
	must(t, stored.Encode(&file))
	got, err := Decode(file.Bytes())
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestKafkasZnodesSurviveImportAndExport(t *testing.T) {
	tree := treeWrittenByKafka(t)
	_, session := emptyStore(t)
	must(t, tree.Write(t.Context(), session, 1000))
	wantTree(t, session, tree.Persistent())
	for _, gone := range []string{"/controller", "/brokers/ids/0"} {
		if _, copied := tree.Persistent().byPath()[gone]; copied {
			t.Errorf("%s was copied", gone)
		}
	}

	if err := tree.Write(t.Context(), session, 1000); !errors.Is(err, ErrNotEmpty) {
		t.Errorf("a second import gave %v", err)
	}
}

func TestAStoreWithAnythingElseInItIsLeftAlone(t *testing.T) {
	_, session := emptyStore(t)
	_, err := session.Multi(t.Context(), znode.Create("/controller_epoch", []byte("99")))
	must(t, err)
	if err := treeWrittenByKafka(t).Write(t.Context(), session, 1000); !errors.Is(err, ErrNotEmpty) || !strings.Contains(err.Error(), "/controller_epoch") {
		t.Errorf("import gave %v", err)
	}
	if stored, _ := Read(t.Context(), session); len(stored) != 1 {
		t.Errorf("the store has %d nodes", len(stored))
	}
}

func TestAnInterruptedImportHasNoClusterIDAndCanBeFinished(t *testing.T) {
	tree := treeWrittenByKafka(t)
	for i := range 3 {
		tree = append(tree, Node{Path: fmt.Sprint("/large", i), Data: new(strings.Repeat("x", batchBytes/2))})
	}
	tree.sort()
	store, session := emptyStore(t)
	writes := 0
	store.Intercept(func(int64, []znode.Op) memstore.Fault {
		writes++
		return memstore.Fault{LoseResponse: writes == 2}
	})
	if err := tree.Write(t.Context(), session, 1000); !errors.Is(err, znode.ErrUnknownOutcome) {
		t.Fatalf("import gave %v", err)
	}
	partial, err := Read(t.Context(), session)
	must(t, err)
	if id, err := partial.ClusterID(); err == nil {
		t.Errorf("half a tree has the cluster id %s", id)
	}

	must(t, tree.Write(t.Context(), session, 1000))
	wantTree(t, session, tree.Persistent())
}

func TestGeneratedBrokerIDsAreNotHandedOutAgain(t *testing.T) {
	tree := append(treeWrittenByKafka(t), Node{Path: znode.TopicPath("zz"), Data: new(`{"partitions":{"0":[1003,2000000000]},"version":3}`)})
	_, session := emptyStore(t)
	must(t, tree.Write(t.Context(), session, 1000))
	if _, stat, _ := session.Get(t.Context(), znode.BrokerSequencePath); stat.Version != 3 {
		t.Errorf("the counter is at %d, want 3", stat.Version)
	}
}

var badFiles = map[string]string{
	"[\n{\"path\": \"/a\"},\n{\"path\" \"/b\"}]":            "line 3",
	"[\n{\"path\": \"/a\", \"data\": 5}]":                   "line 2: expected an array",
	`[{"path": "/a/../b"}]`:                                 "not the path",
	`[{"path": "/a"}, {"path": "/a"}]`:                      "twice",
	`[{"path": "/a", "ephemeral": true}, {"path": "/a/b"}]`: "parent",
	`[{"path": "/a"}]`:                                      "/cluster/id",
}

func TestABadFileIsRefusedWithTheCause(t *testing.T) {
	for text, cause := range badFiles {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Decode(%q) = %v, want an error that mentions %q", text, err, cause)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for text := range badFiles {
		f.Add([]byte(text))
	}
	f.Add([]byte(`[{"path": "/cluster"}, {"path": "/cluster/id", "data": "{\"id\":\"x\"}"}]`))
	f.Fuzz(func(t *testing.T, text []byte) {
		tree, err := Decode(text)
		if err != nil {
			return
		}
		var again bytes.Buffer
		must(t, tree.Encode(&again))
		if reread, err := Decode(again.Bytes()); err != nil || !cmp.Equal(reread, tree) {
			t.Errorf("%q was written as %q, which reads as %v, %v", text, &again, reread, err)
		}
	})
}
