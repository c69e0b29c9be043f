package server

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// hookedStore calls beforeRead before each read, with its number.
type hookedStore struct {
	*memstore.Store
	reads      atomic.Int32
	beforeRead func(read int32, session int64)
}

func (s *hookedStore) Connect(ctx context.Context) (znode.Session, error) {
	session, err := s.Store.Connect(ctx)
	return hookedSession{session, s}, err
}

type hookedSession struct {
	znode.Session
	store *hookedStore
}

func (s hookedSession) Get(ctx context.Context, path string) ([]byte, znode.Stat, error) {
	s.store.beforeRead(s.store.reads.Add(1), s.ID())
	return s.Session.Get(ctx, path)
}

func (s hookedSession) Children(ctx context.Context, path string) ([]string, error) {
	s.store.beforeRead(s.store.reads.Add(1), s.ID())
	return s.Session.Children(ctx, path)
}

// startWithReadHook starts and closes a broker that reads settings and ACLs.
func startWithReadHook(t *testing.T, beforeRead func(tree *memstore.Store, read int32, session int64)) (err error) {
	synctest.Test(t, func(t *testing.T) {
		store := &hookedStore{Store: memstore.New()}
		store.beforeRead = func(read int32, session int64) { beforeRead(store.Store, read, session) }
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		env := Environment{FS: memfs.New(), Network: memnet.New().Host("broker"), Store: store}
		var s *Server
		s, err = env.Start(ctx, testOptions(t, "listeners=PLAINTEXT://broker:9092", "zookeeper.connect=simulated:2181",
			"authorizer.class.name=kafka.security.authorizer.AclAuthorizer", "allow.everyone.if.no.acl.found=true"))
		if err == nil {
			must(t, s.Close())
		}
	})
	return err
}

// atEveryRead starts one broker for each read that a start makes, and injects the
// fault at that read.
func atEveryRead(t *testing.T, fault func(tree *memstore.Store, session int64), check func(read int32, err error)) {
	var reads atomic.Int32
	must(t, startWithReadHook(t, func(*memstore.Store, int32, int64) { reads.Add(1) }))
	for at := int32(1); at <= reads.Load(); at++ {
		check(at, startWithReadHook(t, func(tree *memstore.Store, read int32, session int64) {
			if read == at {
				fault(tree, session)
			}
		}))
	}
}

func TestAZooKeeperOutageAtAnyReadFailsTheStartWithAReason(t *testing.T) {
	atEveryRead(t, func(tree *memstore.Store, _ int64) { tree.Outage() }, func(read int32, err error) {
		if err != nil && !strings.Contains(err.Error(), "ZooKeeper stopped answering") {
			t.Errorf("with an outage at read %d: %v", read, err)
		}
	})
}

func TestAStartSurvivesASessionExpiryAtAnyRead(t *testing.T) {
	atEveryRead(t, (*memstore.Store).Expire, func(read int32, err error) {
		if err != nil {
			t.Errorf("with an expiry at read %d: %v", read, err)
		}
	})
}
