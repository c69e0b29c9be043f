package zksource

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/auth/scram"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

type (
	upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	deletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

func upsert(user string, m scram.Mechanism, iterations int32) upsertion {
	return upsertion{Name: user, Mechanism: int8(m), Iterations: iterations, Salt: []byte("salt"), SaltedPassword: []byte("salted")}
}

func codeName(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func (b *broker) alterUsers(want string, deletions []deletion, upsertions ...upsertion) {
	b.c.Helper()
	var got []string
	for _, result := range b.users.Alter(b.c.Context(), &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions}).Results {
		got = append(got, result.User+":"+codeName(result.ErrorCode))
	}
	expect(b.c, "results", strings.Join(got, " "), want)
}

func (b *broker) describeUsers(want string, names ...string) {
	b.c.Helper()
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, user := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	var got []string
	for _, result := range b.users.Describe(b.c.Context(), req).Results {
		got = append(got, result.User+":"+codeName(result.ErrorCode))
		for _, info := range result.CredentialInfos {
			got = append(got, fmt.Sprint(info.Mechanism, "=", info.Iterations))
		}
	}
	expect(b.c, "results", strings.Join(got, " "), want)
}

func (b *broker) knows(user string, want bool) {
	b.c.Helper()
	synctest.Wait()
	if _, got := b.users.Cache.Lookup(user, scram.SHA256); got != want {
		b.c.Errorf("knows %q: %v", user, got)
	}
}

func TestEveryBrokerFollowsTheCredentials(t *testing.T) {
	inCluster(t, func(c *cluster) {
		const user, path = "CN=a b/*~", "/config/users/CN%3Da%20b%2F%2A%7E"
		one, other := c.newBroker(1).follow(), c.newBroker(1).follow()
		c.writeConfig(znode.Create(path, znode.EncodeConfig(map[string]string{"producer_byte_rate": "5"})))
		one.alterUsers(user+":ok b:ok", nil, upsert(user, scram.SHA512, 8192), upsert("b", scram.SHA256, 4096), upsert(user, scram.SHA256, 4096))
		other.knows(user, true)
		c.newBroker(1).follow().knows(user, true)
		other.describeUsers(user + ":ok 1=4096 2=8192 b:ok 1=4096")

		one.alterUsers(user+":ok b:ok", []deletion{{Name: user, Mechanism: 1}, {Name: user, Mechanism: 2}, {Name: "b", Mechanism: 1}})
		other.knows(user, false)
		other.knows("b", false)
		other.describeUsers("")
		left, err := znode.GetAll(c.Context(), one.session, []string{path, znode.UserConfigPath("b")})
		c.must(err)
		expect(c, "nodes", fmt.Sprint(string(left[0].Data), left[1].Exists), `{"version":1,"config":{"producer_byte_rate":"5"}}false`)
	})
}

func TestAnInvalidChangeFailsAllOfItsUserAndNoOtherUser(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		b.alterUsers("missing:RESOURCE_NOT_FOUND twice:DUPLICATE_RESOURCE :UNACCEPTABLE_CREDENTIAL ..:UNACCEPTABLE_CREDENTIAL "+
			"few:UNACCEPTABLE_CREDENTIAL many:UNACCEPTABLE_CREDENTIAL odd:UNSUPPORTED_SASL_MECHANISM good:ok",
			[]deletion{{Name: "missing", Mechanism: 2}, {Name: "twice", Mechanism: 1}},
			upsert("missing", 1, 4096), upsert("twice", 1, 4096), upsert("", 1, 4096), upsert("..", 1, 4096),
			upsert("few", 1, 4096), upsert("few", 2, 4095), upsert("many", 1, 16385), upsert("odd", 3, 0), upsert("good", 1, 16384))
		b.describeUsers("good:ok 1=16384")
		b.describeUsers("few:RESOURCE_NOT_FOUND good:DUPLICATE_RESOURCE :RESOURCE_NOT_FOUND", "few", "good", "good", "", "")
	})
}

func TestWhatCannotBeReadLetsNobodyIn(t *testing.T) {
	for _, damage := range []string{"{", `{"version":1,"config":{"SCRAM-SHA-256":"salt=x"}}`} {
		inCluster(t, func(c *cluster) {
			b := c.newBroker(1).follow()
			b.alterUsers("a:ok", nil, upsert("a", 1, 4096))
			c.writeConfig(znode.Set(znode.UserConfigPath("a"), []byte(damage), znode.AnyVersion))
			b.knows("a", false)
			b.describeUsers("a:UNKNOWN_SERVER_ERROR")
		})
	}
}

func TestOnlyTheFirstCredentialIsAddedUnasked(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1).follow()
		for _, user := range []string{"first", "second"} {
			c.must(b.users.AddFirst(c.Context(), user, scram.SHA256, "password"))
		}
		b.describeUsers("first:ok 1=4096")
	})
}

func (c *cluster) writeConfig(op znode.Op) { c.write(op, znode.NotifyConfigChange(op.Path)) }

func TestADeletionWhoseAnswerIsLostSucceeds(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newBroker(1)
		b.alterUsers("a:ok", nil, upsert("a", 1, 4096))
		c.store.Intercept(func(int64, []znode.Op) memstore.Fault {
			c.store.Intercept(nil)
			return memstore.Fault{LoseResponse: true}
		})
		b.alterUsers("a:ok", []deletion{{Name: "a", Mechanism: 1}})
		b.knows("a", false)
	})
}
