package quota

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

func newQuotas(t testing.TB) *Quotas {
	session, err := memstore.New().Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var q *Quotas
	q = New(Options{
		Window: time.Second, Windows: 11, Logger: slog.New(slog.DiscardHandler),
		Session: func() znode.Session { return session },
		Reread: func(ctx context.Context, paths ...string) error {
			nodes, err := znode.GetAll(ctx, session, paths)
			for _, node := range nodes {
				settings, _ := znode.DecodeConfig(node.Data)
				q.Apply(node.Path, settings)
			}
			return err
		},
	})
	return q
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestPrecedenceAndSharing(t *testing.T) {
	q := newQuotas(t)
	levels := []struct {
		path                     string
		withUsers, withClientIDs bool // whether others share the meter
	}{
		{"users/a%20b/clients/c", false, false}, {"users/a%20b/clients/<default>", false, false}, {"users/a%20b", false, true},
		{"users/<default>/clients/c", false, false}, {"users/<default>/clients/<default>", false, false}, {"users/<default>", false, true},
		{"clients/c", true, false}, {"clients/<default>", true, false},
	}
	for i, level := range levels {
		q.Apply("/config/"+level.path, map[string]string{produceKey: strconv.Itoa(i + 1)})
	}
	for i, level := range levels {
		m := q.Meter(Produce, "User:a b", "c")
		equal(t, "the rate at "+level.path, m.perSecond, float64(i+1))
		equal(t, "sharing among users at "+level.path, q.Meter(Produce, "User:x", "c") == m, level.withUsers)
		equal(t, "sharing among client ids at "+level.path, q.Meter(Produce, "User:a b", "x") == m, level.withClientIDs)
		equal(t, "the meter of another kind", q.Meter(Fetch, "User:a b", "c"), nil)
		q.Apply("/config/"+level.path, map[string]string{})
	}
	equal(t, "any quota left", q.Any(), false)
}

func TestThrottleTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQuotas(t)
		q.Apply("/config/clients/c", map[string]string{produceKey: "1000", fetchKey: "0", requestKey: "1.0"})
		m := q.Meter(Produce, "User:a", "c")
		equal(t, "after the burst", m.Charge(10_000), 0)
		equal(t, "beyond it", m.Charge(2500), 2500*time.Millisecond)
		time.Sleep(time.Second)
		equal(t, "a second later", m.Owed(), 1500*time.Millisecond)
		time.Sleep(time.Hour)
		equal(t, "after a long rest", m.Charge(11_000), time.Second)

		q.Apply("/config/clients/c", nil)
		equal(t, "under an unreadable node", q.Meter(Produce, "User:a", "c").Owed(), time.Second)
		equal(t, "under a rate of 0", q.Meter(Fetch, "User:a", "c").Charge(1) > time.Hour, true)
		equal(t, "for 105 ms of work", q.Meter(Request, "User:a", "c").Charge(0.105).Round(time.Millisecond), 500*time.Millisecond)
		equal(t, "for a minute of work", q.Meter(Request, "User:a", "c").Charge(60), time.Second)
		q.Apply("/config/clients/c", map[string]string{produceKey: "2000"})
		equal(t, "under a new quota", q.Meter(Produce, "User:a", "c").Owed(), 0)
	})
}

func TestMetersAreBoundedAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQuotas(t)
		q.Apply("/config/clients/<default>", map[string]string{produceKey: "1"})
		throttled := q.Meter(Produce, "User:a", "debtor")
		throttled.Charge(1000)
		q.Meter(Produce, "User:a", "idle")
		q.meters.count.Add(maxMeters - 2)
		equal(t, "newcomers share", q.Meter(Produce, "User:a", "x"), q.Meter(Produce, "User:a", "y"))
		time.Sleep(time.Minute)
		equal(t, "after a sweep they share", q.Meter(Produce, "User:a", "x") == q.Meter(Produce, "User:a", "y"), false)
		equal(t, "the debtor's meter", q.Meter(Produce, "User:a", "debtor"), throttled)
	})
}

// alter reads an entity such as "user=a client-id", in which a bare type is the default.
func alter(t *testing.T, q *Quotas, entity string, ops ...kmsg.AlterClientQuotasRequestEntryOp) *kerr.Error {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: ops}
	for word := range strings.FieldsSeq(entity) {
		partType, name, named := strings.Cut(word, "=")
		if entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: partType}); named {
			entry.Entity[len(entry.Entity)-1].Name = &name
		}
	}
	resp := q.AlterClientQuotas(t.Context(), &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}})
	return kerr.TypedErrorForCode(resp.Entries[0].ErrorCode)
}

func set(key string, value float64) kmsg.AlterClientQuotasRequestEntryOp {
	return kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: value}
}

func remove(key string) kmsg.AlterClientQuotasRequestEntryOp {
	return kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true}
}

func TestQuotasAreStoredAsKafkaStoresThem(t *testing.T) {
	q := newQuotas(t)
	stored := func(path string) string {
		data, _, _ := q.opts.Session().Get(t.Context(), path)
		return string(data)
	}
	const both, user = "/config/users/alice/clients/reports%2Feu", "/config/users/alice"
	equal(t, "error", alter(t, q, "user=alice client-id=reports/eu", set(requestKey, 50)), nil)
	equal(t, both, stored(both), `{"version":1,"config":{"request_percentage":"50.0"}}`)
	equal(t, "notification", stored("/config/changes/config_change_0000000000"), `{"version":2,"entity_path":"users/alice/clients/reports%2Feu"}`)
	equal(t, "error", alter(t, q, "user=alice client-id=reports/eu", remove(requestKey)), nil)
	equal(t, both, stored(both), "")

	const credential = `{"version":1,"config":{"SCRAM-SHA-256":"secret"}}`
	if _, err := q.opts.Session().Multi(t.Context(), znode.Set(user, []byte(credential), znode.AnyVersion)); err != nil {
		t.Fatal(err)
	}
	equal(t, "error", alter(t, q, "user=alice", set(produceKey, 1<<20)), nil)
	equal(t, user, stored(user), `{"version":1,"config":{"SCRAM-SHA-256":"secret","producer_byte_rate":"1048576"}}`)
	equal(t, "error", alter(t, q, "user=alice", remove(produceKey), remove("SCRAM-SHA-256")), nil)
	equal(t, user, stored(user), credential)
}

func TestWhatIsNotEnforcedIsRefused(t *testing.T) {
	q := newQuotas(t)
	for _, entity := range []string{"", "team=a", "user=", "user=..", "ip=192.0.2.1", "ip user"} {
		equal(t, "the error for "+entity, alter(t, q, entity, set(produceKey, 1)), kerr.InvalidRequest)
	}
	for _, op := range []kmsg.AlterClientQuotasRequestEntryOp{
		set(mutationRateKey, 1), set(connectionRateKey, 1), set("SCRAM-SHA-256", 1),
		set(produceKey, 1.5), set(produceKey, -1), set(produceKey, 1e19), set(requestKey, math.NaN()), set(requestKey, math.Inf(1)),
	} {
		equal(t, fmt.Sprint("the error for ", op), alter(t, q, "user", op), kerr.InvalidRequest)
	}
	equal(t, "the error for removing Kafka's", alter(t, q, "ip=192.0.2.1", remove(connectionRateKey)), nil)
	equal(t, "any quota", q.Any(), false)
}

func TestFilters(t *testing.T) {
	q := newQuotas(t)
	for i, path := range []string{"clients/c", "ips/192.0.2.1", "users/%3Cdefault%3E", "users/<default>", "users/a", "users/a/clients/c"} {
		q.Apply("/config/"+path, map[string]string{connectionRateKey: strconv.Itoa(i), "SCRAM-SHA-256": "secret"})
	}
	type component = kmsg.DescribeClientQuotasRequestComponent
	userA, anyUser := component{EntityType: userType, Match: new("a")}, component{EntityType: userType, MatchType: kmsg.QuotasMatchTypeAny}
	anyIP := component{EntityType: ipType, MatchType: kmsg.QuotasMatchTypeAny}
	for want, req := range map[string]kmsg.DescribeClientQuotasRequest{
		"012345":              {},
		"":                    {Strict: true},
		"45":                  {Components: []component{userA}},
		"4":                   {Components: []component{userA}, Strict: true},
		"2345":                {Components: []component{anyUser}},
		"3":                   {Components: []component{{EntityType: userType, MatchType: kmsg.QuotasMatchTypeDefault}}},
		"1":                   {Components: []component{anyIP}},
		"INVALID_REQUEST":     {Components: []component{anyIP, anyUser}},
		"UNSUPPORTED_VERSION": {Components: []component{{EntityType: "team"}}},
	} {
		resp := q.DescribeClientQuotas(&req)
		var got strings.Builder
		if resp.ErrorCode != 0 {
			got.WriteString(kerr.TypedErrorForCode(resp.ErrorCode).Message)
		}
		for _, entry := range resp.Entries {
			for _, value := range entry.Values {
				fmt.Fprint(&got, value.Value)
			}
		}
		equal(t, "the entries", got.String(), want)
	}
}

func BenchmarkCharge(b *testing.B) {
	q := newQuotas(b)
	q.Apply("/config/users/<default>", map[string]string{produceKey: "1000000000"})
	b.ReportAllocs()
	for b.Loop() {
		q.Meter(Produce, "User:alice", "producer-1").Charge(100)
	}
}
