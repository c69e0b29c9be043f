package users

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/config/dynconfig"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/storetest"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

type (
	upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	deletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

// broker is a Directory that follows the store, as a broker's does.
type broker struct {
	*Directory
	t       *testing.T
	session znode.Session
}

func newBroker(t *testing.T, store znode.Store) *broker {
	b := &broker{t: t, session: storetest.Connect(t, store)}
	storetest.Must(t, znode.EnsurePath(t.Context(), b.session, znode.UserConfigsPath, znode.ConfigChangesPath))
	session := func() znode.Session { return b.session }
	var configs *dynconfig.Service
	b.Directory = New(Options{
		Session: session, Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
		Reread: func(ctx context.Context, paths ...string) error { return configs.Reread(ctx, paths...) },
	})
	configs = dynconfig.New(dynconfig.Options{
		Live: configtest.New(t), Session: session,
		Subscribers: []dynconfig.Subscriber{{Root: znode.UserConfigsPath, Apply: b.Apply}},
	})
	storetest.Must(t, configs.LoadAll(t.Context(), b.session))
	go configs.Run(t.Context(), b.session)
	return b
}

func upsert(user string, m scram.Mechanism, iterations int32) upsertion {
	return upsertion{Name: user, Mechanism: int8(m), Iterations: iterations, Salt: []byte("salt"), SaltedPassword: []byte("salted")}
}

func codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func (b *broker) alter(want string, deletions []deletion, upsertions ...upsertion) {
	b.t.Helper()
	var got []string
	for _, result := range b.Alter(b.t.Context(), &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions}).Results {
		got = append(got, result.User+":"+codeName(result.ErrorCode))
	}
	b.equal(strings.Join(got, " "), want)
}

func (b *broker) describe(want string, users ...string) {
	b.t.Helper()
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, user := range users {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	var got []string
	for _, result := range b.Describe(b.t.Context(), req).Results {
		got = append(got, result.User+":"+codeName(result.ErrorCode))
		for _, info := range result.CredentialInfos {
			got = append(got, fmt.Sprint(info.Mechanism, "=", info.Iterations))
		}
	}
	b.equal(strings.Join(got, " "), want)
}

func (b *broker) equal(got, want string) {
	b.t.Helper()
	if got != want {
		b.t.Errorf("got  %s\nwant %s", got, want)
	}
}

func (b *broker) knows(user string, want bool) {
	b.t.Helper()
	synctest.Wait()
	if _, got := b.Lookup(user, scram.SHA256); got != want {
		b.t.Errorf("knows %q: %v", user, got)
	}
}

func (b *broker) write(op znode.Op) {
	b.t.Helper()
	_, err := b.session.Multi(b.t.Context(), op, znode.NotifyConfigChange(op.Path))
	storetest.Must(b.t, err)
}

func TestEveryBrokerFollowsTheCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const user, path = "CN=a b/*~", "/config/users/CN%3Da%20b%2F%2A%7E"
		store := memstore.New()
		one, other := newBroker(t, store), newBroker(t, store)
		one.write(znode.Create(path, znode.EncodeConfig(map[string]string{"producer_byte_rate": "5"})))
		one.alter(user+":ok b:ok", nil, upsert(user, scram.SHA512, 8192), upsert("b", scram.SHA256, 4096), upsert(user, scram.SHA256, 4096))
		other.knows(user, true)
		newBroker(t, store).knows(user, true)
		other.describe(user + ":ok 1=4096 2=8192 b:ok 1=4096")

		one.alter(user+":ok b:ok", []deletion{{Name: user, Mechanism: 1}, {Name: user, Mechanism: 2}, {Name: "b", Mechanism: 1}})
		other.knows(user, false)
		other.knows("b", false)
		other.describe("")
		left, err := znode.GetAll(t.Context(), one.session, []string{path, znode.UserConfigPath("b")})
		storetest.Must(t, err)
		one.equal(fmt.Sprint(string(left[0].Data), left[1].Exists), `{"version":1,"config":{"producer_byte_rate":"5"}}false`)
	})
}

func TestAFaultFailsAllOfItsUserAndNoOtherUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memstore.New())
		b.alter("missing:RESOURCE_NOT_FOUND twice:DUPLICATE_RESOURCE :UNACCEPTABLE_CREDENTIAL ..:UNACCEPTABLE_CREDENTIAL "+
			"few:UNACCEPTABLE_CREDENTIAL many:UNACCEPTABLE_CREDENTIAL odd:UNSUPPORTED_SASL_MECHANISM good:ok",
			[]deletion{{Name: "missing", Mechanism: 2}, {Name: "twice", Mechanism: 1}},
			upsert("missing", 1, 4096), upsert("twice", 1, 4096), upsert("", 1, 4096), upsert("..", 1, 4096),
			upsert("few", 1, 4096), upsert("few", 2, 4095), upsert("many", 1, 16385), upsert("odd", 3, 0), upsert("good", 1, 16384))
		b.describe("good:ok 1=16384")
		b.describe("few:RESOURCE_NOT_FOUND good:DUPLICATE_RESOURCE :RESOURCE_NOT_FOUND", "few", "good", "good", "", "")
	})
}

func TestWhatCannotBeReadLetsNobodyIn(t *testing.T) {
	for _, damage := range []string{"{", `{"version":1,"config":{"SCRAM-SHA-256":"salt=x"}}`} {
		synctest.Test(t, func(t *testing.T) {
			b := newBroker(t, memstore.New())
			b.alter("a:ok", nil, upsert("a", 1, 4096))
			b.write(znode.Set(znode.UserConfigPath("a"), []byte(damage), znode.AnyVersion))
			b.knows("a", false)
			b.describe("a:UNKNOWN_SERVER_ERROR")
		})
	}
}

func TestOnlyTheFirstCredentialIsAddedUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t, memstore.New())
		for _, user := range []string{"first", "second"} {
			storetest.Must(t, b.AddFirst(t.Context(), user, scram.SHA256, "password"))
		}
		b.describe("first:ok 1=4096")
	})
}
