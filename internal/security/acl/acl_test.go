package acl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const aTopic = kmsg.ACLResourceTypeTopic

var alice = Client{"User:alice", netip.MustParseAddr("192.0.2.1")}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// broker is an Authorizer with a session of its own.
type broker struct {
	*Authorizer
	t       testing.TB
	session znode.Session
}

func newBroker(t testing.TB, store *memstore.Store, opts Options) *broker {
	session, err := store.Connect(t.Context())
	must(t, err)
	b := &broker{t: t, session: session}
	opts.Session, opts.Logger = func() znode.Session { return b.session }, slog.New(slog.DiscardHandler)
	b.Authorizer = New(opts)
	must(t, b.Load(t.Context(), session))
	return b
}

func (b *broker) follow() {
	var running sync.WaitGroup
	session := b.session
	running.Go(func() { b.Run(b.t.Context(), session) })
	b.t.Cleanup(running.Wait)
}

// creation reads "allow User:alice * read orders". A name that ends in … is a prefix.
func creation(text string) kmsg.CreateACLsRequestCreation {
	words, c := strings.Fields(text), kmsg.NewCreateACLsRequestCreation()
	c.PermissionType, _ = kmsg.ParseACLPermissionType(words[0])
	c.Operation, _ = kmsg.ParseACLOperation(words[3])
	c.ResourceType, c.Principal, c.Host, c.ResourceName = aTopic, words[1], words[2], words[4]
	if prefix, ok := strings.CutSuffix(c.ResourceName, "…"); ok {
		c.ResourcePatternType, c.ResourceName = prefixed, prefix
	}
	return c
}

func (b *broker) try(c kmsg.CreateACLsRequestCreation) error {
	resp := b.CreateACLs(b.t.Context(), &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{c}})
	return kerr.ErrorForCode(resp.Results[0].ErrorCode)
}

func (b *broker) create(acls ...string) *broker {
	for _, text := range acls {
		must(b.t, b.try(creation(text)))
	}
	return b
}

func (b *broker) write(ops ...znode.Op) {
	_, err := b.session.Multi(b.t.Context(), ops...)
	must(b.t, err)
}

func (b *broker) wantAllowed(name, want string) {
	b.t.Helper()
	var got []string
	for op := range kmsg.ACLOperationDescribeTokens {
		if b.Allowed(alice, aTopic, name).Has(op) {
			got = append(got, OperationNames[op])
		}
	}
	if strings.Join(got, " ") != want {
		b.t.Errorf("alice may %v on %s, want [%s]", got, name, want)
	}
}

const everything = "Read Write Create Delete Alter Describe DescribeConfigs AlterConfigs"

func TestDecisions(t *testing.T) {
	for name, c := range map[string]struct {
		acls       []string
		opts       Options
		want       string
		writesSome bool
	}{
		"no ACL":                      {},
		"no ACL, open":                {opts: Options{AllowUnlisted: true}, want: everything, writesSome: true},
		"another's ACL closes it":     {acls: []string{"allow User:bob * read or…"}, opts: Options{AllowUnlisted: true}, writesSome: true},
		"reading implies describing":  {acls: []string{"allow User:alice * read orders"}, want: "Read Describe"},
		"so for settings":             {acls: []string{"allow User:* * alterconfigs *"}, want: "DescribeConfigs AlterConfigs"},
		"creating implies nothing":    {acls: []string{"allow User:alice * create orders…"}, want: "Create"},
		"a denial implies nothing":    {acls: []string{"allow User:alice * read orders", "deny User:alice * read o…"}, want: "Describe"},
		"a denial comes first":        {acls: []string{"allow User:alice * all orders", "deny User:* * all *"}},
		"a longer prefix":             {acls: []string{"allow User:alice * write orders2…"}, writesSome: true},
		"a prefix under a denial":     {acls: []string{"allow User:alice * write ab…", "deny User:alice * write a…"}},
		"a prefix beside a denial":    {acls: []string{"allow User:alice * write a…", "deny User:alice * write a"}, writesSome: true},
		"a star as a prefix is plain": {acls: []string{"allow User:alice * read *…"}},
		"her host":                    {acls: []string{"allow User:alice 192.0.2.1 write orders"}, want: "Write Describe", writesSome: true},
		"other hosts":                 {acls: []string{"allow User:alice 192.0.2.2 all orders", "allow User:alice localhost all orders"}},
		"a denial for all, open":      {acls: []string{"deny User:alice * write *"}, opts: Options{AllowUnlisted: true}},
		"a super user":                {acls: []string{"deny User:alice * all *"}, opts: Options{SuperUsers: []string{"User:alice"}}, want: everything, writesSome: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBroker(t, memstore.New(), c.opts).create(c.acls...)
			b.wantAllowed("orders", c.want)
			if got := b.MayWriteSomeTopic(alice); got != c.writesSome {
				t.Errorf("may write to some topic: %t", got)
			}
		})
	}
}

func TestAnIPv6HostMatchesOnlyAsJavaPrintsIt(t *testing.T) {
	b := newBroker(t, memstore.New(), Options{}).create("allow User:* 0:0:0:0:0:0:0:1 read long", "allow User:* ::1 read short")
	local := Client{"User:alice", netip.IPv6Loopback()}
	if b.Allowed(local, aTopic, "long") == 0 || b.Allowed(local, aTopic, "short") != 0 {
		t.Error("the decisions differ from Kafka's")
	}
}

func TestZnodesAreWrittenAsKafkaWritesThem(t *testing.T) {
	b := newBroker(t, memstore.New(), Options{}).create("allow User:alice * read codec-…", "deny User:bob 192.0.2.7 all first", "deny User:bob 192.0.2.7 all first")
	for path, want := range map[string]string{
		"/kafka-acl-extended/prefixed/Topic/codec-":          `{"acls":[{"principal":"User:alice","permissionType":"Allow","host":"*","operation":"Read"}],"version":1}`,
		"/kafka-acl/Topic/first":                             `{"acls":[{"principal":"User:bob","permissionType":"Deny","host":"192.0.2.7","operation":"All"}],"version":1}`,
		"/kafka-acl-changes/acl_changes_0000000000":          "TOPIC:first",
		"/kafka-acl-extended-changes/acl_changes_0000000000": `{"version":1,"resourceType":"TOPIC","name":"codec-","patternType":"PREFIXED"}`,
	} {
		if data, _, err := b.session.Get(t.Context(), path); string(data) != want {
			t.Errorf("%s holds %s (%v), want %s", path, data, err, want)
		}
	}
}

func TestBadACLsAreRefused(t *testing.T) {
	b := newBroker(t, memstore.New(), Options{})
	cluster := creation("allow User:a * alter other")
	cluster.ResourceType = kmsg.ACLResourceTypeCluster
	bad := []kmsg.CreateACLsRequestCreation{cluster}
	for _, text := range []string{"any User:a * read t", "allow a * read t", "allow User:a * any t", "allow User:a * read …", "allow User:a * read ..", "allow User:a * read ../../brokers"} {
		bad = append(bad, creation(text))
	}
	for _, c := range bad {
		if err := b.try(c); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	if err := (&broker{t: t}).try(creation("allow User:a * read t")); !errors.Is(err, kerr.SecurityDisabled) {
		t.Errorf("without an authorizer, got %v", err)
	}
}

func anyACL(kind kmsg.ACLResourcePatternType, name *string) kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kind, ResourceName: name,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func TestFilters(t *testing.T) {
	const anyKind, match = kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch
	denials := anyACL(anyKind, nil)
	denials.PermissionType = kmsg.ACLPermissionTypeDeny
	for want, f := range map[string]kmsg.DeleteACLsRequestFilter{
		"[* ab a ab b]": anyACL(anyKind, nil), "[ab ab]": anyACL(anyKind, new("ab")), "[* ab a ab]": anyACL(match, new("ab")),
		"[ab]": anyACL(literal, new("ab")), "[a ab b]": anyACL(prefixed, nil), "[b]": denials,
	} {
		b := newBroker(t, memstore.New(), Options{}).create("allow User:a * read ab", "allow User:a * read ab…", "allow User:a * read a…", "allow User:a * read *", "deny User:a * read b…")
		describe := func() (names []string) {
			for _, r := range b.DescribeACLs(&kmsg.DescribeACLsRequest{
				ResourceType: f.ResourceType, ResourcePatternType: f.ResourcePatternType, ResourceName: f.ResourceName, Operation: f.Operation, PermissionType: f.PermissionType,
			}).Resources {
				names = append(names, r.ResourceName)
			}
			return names
		}
		described := describe()
		results := b.DeleteACLs(t.Context(), &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{}, f, f}}).Results
		if fmt.Sprint(described) != want || len(results[1].MatchingACLs) != len(described) || len(results[2].MatchingACLs) > 0 || describe() != nil {
			t.Errorf("described %v and deleted %+v, want %s", described, results, want)
		}
		if results[0].ErrorCode != kerr.InvalidRequest.Code || len(b.table.Load().lists) != 5-len(described) {
			t.Errorf("an empty filter gave %+v", results[0])
		}
	}
}

func TestBrokersFollowEachOtherAcrossSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		first, second := newBroker(t, store, Options{}), newBroker(t, store, Options{})
		first.follow()
		second.follow()
		first.create("allow User:alice * read or…", "allow User:alice * write orders")
		synctest.Wait()
		second.wantAllowed("orders", "Read Write Describe")

		// The notification of this deletion is purged before the second broker returns.
		store.Expire(second.session.ID())
		first.DeleteACLs(t.Context(), &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{anyACL(literal, nil)}})
		time.Sleep(znode.NotificationExpiry + time.Second)
		first.create("allow User:alice * read other…")
		synctest.Wait()
		if left, _ := first.session.Children(t.Context(), literalChanges); len(left) > 0 {
			t.Errorf("the notifications %v were not purged", left)
		}
		var err error
		second.session, err = store.Connect(t.Context())
		must(t, err)
		second.follow()
		synctest.Wait()
		second.wantAllowed("orders", "Read Describe")
	})
}

func TestConcurrentWritersLoseNothing(t *testing.T) {
	store := memstore.New()
	var writers sync.WaitGroup
	for i := range 8 {
		b := newBroker(t, store, Options{})
		writers.Go(func() {
			if err := b.try(creation(fmt.Sprintf("allow User:%d * read orders", i))); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if l := newBroker(t, store, Options{}).table.Load().lists[Pattern{aTopic, literal, "orders"}]; len(l.entries) != 8 {
		t.Errorf("the entries are %v", l.entries)
	}
}

func TestUnreadableACLsCloseTheirResources(t *testing.T) {
	const allow = `{"principal":"User:alice","permissionType":"Allow","host":"*","operation":"All"}`
	for _, data := range []string{
		"{", "null", `{"version":1}`, `{"version":2,"acls":[` + allow + `]}`,
		`{"version":1,"acls":[` + allow + `,{"principal":"User:alice","permissionType":"Deny","host":"*","operation":"Reed"}]}`,
		`{"version":1,"acls":[` + allow + `,{"principal":"User:alice","permissionType":"Deny","operation":"Read"}]}`,
	} {
		store, p := memstore.New(), Pattern{aTopic, prefixed, "or"}
		newBroker(t, store, Options{}).create("allow User:alice * all orders").write(znode.Create(p.path(), []byte(data)))
		b := newBroker(t, store, Options{AllowUnlisted: true})
		b.wantAllowed("orders", "")
		b.wantAllowed("organs", "")
		b.wantAllowed("other", everything)
		if b.try(creation("allow User:alice * read or…")) == nil {
			t.Errorf("%s was overwritten", data)
		}
	}
}

// withholding is a session that may be refused one node.
type withholding struct {
	znode.Session
	path    string
	refuses *atomic.Bool
}

func (w withholding) Get(ctx context.Context, path string) ([]byte, znode.Stat, error) {
	if path == w.path && w.refuses.Load() {
		return nil, znode.Stat{}, errors.New("not authenticated")
	}
	return w.Session.Get(ctx, path)
}

func TestAWithheldNodeIsClosedUntilItCanBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, refuses := memstore.New(), new(atomic.Bool)
		writer, b := newBroker(t, store, Options{}), newBroker(t, store, Options{AllowUnlisted: true})
		refuses.Store(true)
		b.session = withholding{b.session, "/kafka-acl/Topic/orders", refuses}
		b.follow()
		writer.create("allow User:alice * read orders", "allow User:alice * write other")
		synctest.Wait()
		b.wantAllowed("orders", "")
		b.wantAllowed("other", "Write Describe")
		if New(b.opts).Load(t.Context(), b.session) == nil {
			t.Error("a broker could start")
		}
		refuses.Store(false)
		time.Sleep(time.Minute)
		b.wantAllowed("orders", "Read Describe")
	})
}

func BenchmarkAllowed(b *testing.B) {
	a, req := newBroker(b, memstore.New(), Options{}), new(kmsg.CreateACLsRequest)
	for i := range 10_000 {
		req.Creations = append(req.Creations, creation(fmt.Sprintf("allow User:alice * read team%d…", i)))
	}
	a.CreateACLs(b.Context(), req)
	b.ReportAllocs()
	for b.Loop() {
		if a.Allowed(alice, aTopic, "team5000.orders") == 0 {
			b.Fatal("denied")
		}
	}
}
