package zookeeper

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm-mq/klamm/internal/testing/zktest"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/storetest"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

var (
	shared  zktest.Shared
	chroots atomic.Int32
)

func TestMain(m *testing.M) {
	defer shared.Close()
	m.Run()
}

func newChroot() string { return fmt.Sprintf("/tests/%d", chroots.Add(1)) }

// newStore has timeouts that no busy machine reaches, unless options sets others.
func newStore(t *testing.T, options Options) *store {
	t.Helper()
	if options.ConnectTimeout == 0 {
		options.ConnectTimeout = time.Minute
	}
	if options.SessionTimeout == 0 {
		options.SessionTimeout = time.Minute
	}
	st, err := New(options)
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, st.Close()) })
	return st.(*store)
}

func connect(t *testing.T, address string) znode.Session {
	t.Helper()
	return storetest.Connect(t, newStore(t, Options{Connect: address}))
}

func TestContract(t *testing.T) {
	addr := shared.Get(t).Addr
	storetest.Run(t, func(t *testing.T) znode.Store { return newStore(t, Options{Connect: addr + newChroot()}) })
}

// Tests and the embedded store rely on the tree in memory behaving as ZooKeeper does.
func TestMemstoreMatchesZooKeeperOnRandomWrites(t *testing.T) {
	actual, model := connect(t, shared.Get(t).Addr+newChroot()), storetest.Connect(t, memstore.New())
	random := rand.New(rand.NewPCG(1, 2))
	paths := []string{"/a", "/b", "/a/a", "/a/b", "/b/a", "/a/a/a"}
	outcome := func(s znode.Session, ops []znode.Op) string {
		results, err := s.Multi(t.Context(), ops...)
		if opErr, ok := errors.AsType[*znode.OpError](err); ok {
			return fmt.Sprint(opErr.Index, opErr)
		}
		storetest.Must(t, err)
		var text strings.Builder
		for _, r := range results {
			fmt.Fprintln(&text, r.Path, r.Stat.Version, r.Stat.EphemeralOwner == s.ID())
			if !slices.Contains(paths, r.Path) && r.Path != "" {
				_, _ = s.Multi(t.Context(), znode.Delete(r.Path, 0)) // so that parents can go again
			}
		}
		return text.String()
	}
	for range 600 {
		ops := make([]znode.Op, 1+random.IntN(3))
		for i := range ops {
			ops[i] = znode.Op{Kind: znode.OpKind(random.IntN(6)), Path: paths[random.IntN(len(paths))], Version: random.Int32N(3) - 1}
		}
		if want, got := outcome(actual, ops), outcome(model, ops); got != want {
			t.Fatalf("%+v: ZooKeeper says %q, the tree %q", ops, want, got)
		}
	}
}

func TestTheChrootIsCreatedByTheFirstWriteOnly(t *testing.T) {
	addr, top := shared.Get(t).Addr, newChroot()
	inside, outside := connect(t, addr+top+"/kafka"), connect(t, addr)
	changed := storetest.Watch(t, inside, "/a", znode.WatchData)
	if storetest.Read(t, inside, "/a").Exists || storetest.Read(t, outside, top).Exists {
		t.Fatal("reading and watching created something")
	}
	storetest.Write(t, inside, znode.Create("/a", nil))
	storetest.Await(t, changed, "the watch")
	if root := storetest.Read(t, outside, top+"/kafka"); root.Data != nil || !storetest.Read(t, outside, top+"/kafka/a").Exists {
		t.Errorf("/a is not below the chroot %+v", root)
	}
}

func TestTheChrootCountsTowardsARequestsSize(t *testing.T) {
	s := connect(t, shared.Get(t).Addr+"/"+strings.Repeat("c", 200))
	ops := slices.Repeat([]znode.Op{znode.Check("/a", 0)}, 10_000)
	if _, err := s.Multi(t.Context(), ops...); !errors.Is(err, znode.ErrTooLarge) {
		t.Errorf("Multi = %v", err)
	}
}

func TestAnACLRefusalNamesThePathAndTheCause(t *testing.T) {
	s := connect(t, shared.Get(t).Addr)
	path := newChroot()
	storetest.Must(t, znode.EnsurePath(t.Context(), s, path))
	_, err := s.(*session).conn.SetACL(path, zk.DigestACL(zk.PermAll, "made", "up"), -1)
	storetest.Must(t, err)
	_, _, readErr := s.Get(t.Context(), path)
	_, writeErr := s.Multi(t.Context(), znode.Set(path, nil, 0))
	for _, err := range []error{readErr, writeErr} {
		if err == nil || !strings.Contains(err.Error(), path+": ZooKeeper's ACL") {
			t.Errorf("got %v", err)
		}
	}
}

func TestParseConnect(t *testing.T) {
	for text, want := range map[string]string{
		"a":                   "[a:2181] ",
		"a:1, b:2,/kafka/one": "[a:1 b:2] /kafka/one",
		"[::1]:1,[::2]/":      "[[::1]:1 [::2]:2181] ",
	} {
		if servers, root, err := parseConnect(text); err != nil || fmt.Sprintf("%v %s", servers, root) != want {
			t.Errorf("%q read as %v %q, %v", text, servers, root, err)
		}
	}
	for text, cause := range map[string]string{
		"": "no server", "/kafka": "no server", "a:x": `"a:x"`, "a:0": `"a:0"`, "a:70000": "65535", ":1": `":1"`, "::1": `"::1"`,
		"a:1/kafka/": "chroot",
	} {
		if _, err := New(Options{Connect: text}); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "zookeeper.connect") {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

func FuzzParseConnect(f *testing.F) {
	f.Add("a:1, [::1],b/kafka/one")
	f.Fuzz(func(t *testing.T, text string) {
		servers, root, err := parseConnect(text)
		if err != nil {
			return
		}
		if again, _, err := parseConnect(strings.Join(servers, ",")); err != nil || !slices.Equal(again, servers) {
			t.Errorf("%q came back as %q, %v", servers, again, err)
		}
		if full := root.add("/a"); znode.ValidatePath(full) != nil || root.strip(full) != "/a" {
			t.Errorf("chroot %q gives %q", root, full)
		}
	})
}
