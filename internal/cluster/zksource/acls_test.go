package zksource

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/applier"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/security/acl"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const aTopic = kmsg.ACLResourceTypeTopic

var alice = acl.Client{Principal: "User:alice", From: netip.MustParseAddr("192.0.2.1")}

func (c *cluster) newAuthorizer(settings ...string) *broker {
	b := c.newBroker(1, append(settings, "authorizer.class.name=kafka.security.authorizer.AclAuthorizer")...)
	c.must(b.LoadACLs(c.Context()))
	return b
}

func (b *broker) countACLs() (count int) {
	all := &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	for _, r := range b.authorizer.DescribeACLs(all).Resources {
		count += len(r.ACLs)
	}
	return count
}

// creation reads "allow User:alice * read orders". A name that ends in … is a prefix.
func creation(text string) kmsg.CreateACLsRequestCreation {
	words, c := strings.Fields(text), kmsg.NewCreateACLsRequestCreation()
	c.PermissionType, _ = kmsg.ParseACLPermissionType(words[0])
	c.Operation, _ = kmsg.ParseACLOperation(words[3])
	c.ResourceType, c.Principal, c.Host, c.ResourceName = aTopic, words[1], words[2], words[4]
	if prefix, ok := strings.CutSuffix(c.ResourceName, "…"); ok {
		c.ResourcePatternType, c.ResourceName = prefixedType, prefix
	}
	return c
}

func (b *broker) try(c kmsg.CreateACLsRequestCreation) error {
	resp := b.authorizer.CreateACLs(b.c.Context(), b.ACLs(), &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{c}})
	return kerr.ErrorForCode(resp.Results[0].ErrorCode)
}

func (b *broker) create(acls ...string) *broker {
	for _, text := range acls {
		b.c.must(b.try(creation(text)))
	}
	return b
}

func (b *broker) wantAllowed(name, want string) {
	b.c.Helper()
	var got []string
	for op := range kmsg.ACLOperationDescribeTokens {
		if b.authorizer.Allowed(alice, aTopic, name).Has(op) {
			got = append(got, acl.OperationNames[op])
		}
	}
	if strings.Join(got, " ") != want {
		b.c.Errorf("alice may %v on %s, want [%s]", got, name, want)
	}
}

const everything = "Read Write Create Delete Alter Describe DescribeConfigs AlterConfigs"

func TestACLsAreWrittenAsKafkaWritesThem(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newAuthorizer().create("allow User:alice * read codec-…", "deny User:bob 192.0.2.7 all first", "deny User:bob 192.0.2.7 all first")
		for path, want := range map[string]string{
			"/kafka-acl-extended/prefixed/Topic/codec-":          `{"acls":[{"principal":"User:alice","permissionType":"Allow","host":"*","operation":"Read"}],"version":1}`,
			"/kafka-acl/Topic/first":                             `{"acls":[{"principal":"User:bob","permissionType":"Deny","host":"192.0.2.7","operation":"All"}],"version":1}`,
			"/kafka-acl-changes/acl_changes_0000000000":          "TOPIC:first",
			"/kafka-acl-extended-changes/acl_changes_0000000000": `{"version":1,"resourceType":"TOPIC","name":"codec-","patternType":"PREFIXED"}`,
		} {
			if data, _, err := b.session.Get(c.Context(), path); string(data) != want {
				t.Errorf("%s holds %s (%v), want %s", path, data, err, want)
			}
		}
	})
}

func TestBadACLsAreRefused(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newAuthorizer()
		cluster := creation("allow User:a * alter other")
		cluster.ResourceType = kmsg.ACLResourceTypeCluster
		bad := []kmsg.CreateACLsRequestCreation{cluster}
		for _, text := range []string{"any User:a * read t", "allow a * read t", "allow User:a * any t", "allow User:a * read …", "allow User:a * read ..", "allow User:a * read ../../brokers"} {
			bad = append(bad, creation(text))
		}
		for _, one := range bad {
			if err := b.try(one); !errors.Is(err, kerr.InvalidRequest) {
				t.Errorf("%+v gave %v", one, err)
			}
		}
	})
}

func anyACL(kind kmsg.ACLResourcePatternType, name *string) kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kind, ResourceName: name,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func TestACLFilters(t *testing.T) {
	const anyKind, match = kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch
	denials := anyACL(anyKind, nil)
	denials.PermissionType = kmsg.ACLPermissionTypeDeny
	for want, f := range map[string]kmsg.DeleteACLsRequestFilter{
		"[* ab a ab b]": anyACL(anyKind, nil), "[ab ab]": anyACL(anyKind, new("ab")), "[* ab a ab]": anyACL(match, new("ab")),
		"[ab]": anyACL(literalType, new("ab")), "[a ab b]": anyACL(prefixedType, nil), "[b]": denials,
	} {
		inCluster(t, func(c *cluster) {
			b := c.newAuthorizer().create("allow User:a * read ab", "allow User:a * read ab…", "allow User:a * read a…", "allow User:a * read *", "deny User:a * read b…")
			describe := func() (names []string) {
				for _, r := range b.authorizer.DescribeACLs(&kmsg.DescribeACLsRequest{
					ResourceType: f.ResourceType, ResourcePatternType: f.ResourcePatternType, ResourceName: f.ResourceName, Operation: f.Operation, PermissionType: f.PermissionType,
				}).Resources {
					names = append(names, r.ResourceName)
				}
				return names
			}
			described := describe()
			results := b.authorizer.DeleteACLs(c.Context(), b.ACLs(), &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{}, f, f}}).Results
			if fmt.Sprint(described) != want || len(results[1].MatchingACLs) != len(described) || len(results[2].MatchingACLs) > 0 || describe() != nil {
				t.Errorf("described %v and deleted %+v, want %s", described, results, want)
			}
			if results[0].ErrorCode != kerr.InvalidRequest.Code || b.countACLs() != 5-len(described) {
				t.Errorf("an empty filter gave %+v", results[0])
			}
		})
	}
}

func TestBrokersFollowACLsAcrossSessions(t *testing.T) {
	inCluster(t, func(c *cluster) {
		first, second := c.newAuthorizer(), c.newAuthorizer()
		first.follow()
		second.follow()
		first.create("allow User:alice * read or…", "allow User:alice * write orders")
		synctest.Wait()
		second.wantAllowed("orders", "Read Write Describe")

		// The notification of this deletion is purged before the second broker returns.
		c.store.Expire(second.session.ID())
		first.authorizer.DeleteACLs(c.Context(), first.ACLs(), &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{anyACL(literalType, nil)}})
		time.Sleep(znode.NotificationExpiry + time.Second)
		first.create("allow User:alice * read other…")
		synctest.Wait()
		if left, _ := first.session.Children(c.Context(), literalChanges); len(left) > 0 {
			t.Errorf("the notifications %v were not purged", left)
		}
		second.session = c.connect()
		second.follow()
		synctest.Wait()
		second.wantAllowed("orders", "Read Describe")
	})
}

func TestConcurrentACLWritersLoseNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		var writers sync.WaitGroup
		for i := range 8 {
			b := c.newAuthorizer()
			writers.Go(func() {
				if err := b.try(creation(fmt.Sprintf("allow User:%d * read orders", i))); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		expect(c, "ACLs", c.newAuthorizer().countACLs(), 8)
	})
}

func TestUnreadableACLsCloseTheirResources(t *testing.T) {
	const allow = `{"principal":"User:alice","permissionType":"Allow","host":"*","operation":"All"}`
	for _, data := range []string{
		"{", "null", `{"version":1}`, `{"version":2,"acls":[` + allow + `]}`,
		`{"version":1,"acls":[` + allow + `,{"principal":"User:alice","permissionType":"Deny","host":"*","operation":"Reed"}]}`,
		`{"version":1,"acls":[` + allow + `,{"principal":"User:alice","permissionType":"Deny","operation":"Read"}]}`,
	} {
		inCluster(t, func(c *cluster) {
			const path = "/kafka-acl-extended/prefixed/Topic/or"
			c.newAuthorizer().create("allow User:alice * all orders")
			c.write(znode.Create(path, []byte(data)))
			b := c.newAuthorizer("allow.everyone.if.no.acl.found=true")
			b.wantAllowed("orders", "")
			b.wantAllowed("organs", "")
			b.wantAllowed("other", everything)
			if b.try(creation("allow User:alice * read or…")) == nil {
				t.Errorf("%s was overwritten", data)
			}
		})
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
	inCluster(t, func(c *cluster) {
		refuses := new(atomic.Bool)
		writer, b := c.newAuthorizer(), c.newAuthorizer("allow.everyone.if.no.acl.found=true")
		refuses.Store(true)
		b.session = withholding{b.session, "/kafka-acl/Topic/orders", refuses}
		b.follow()
		writer.create("allow User:alice * read orders", "allow User:alice * write other")
		synctest.Wait()
		b.wantAllowed("orders", "")
		b.wantAllowed("other", "Write Describe")
		starting := c.unloadedBroker(1)
		starting.session = b.session
		if starting.LoadACLs(c.Context()) == nil {
			t.Error("a broker could start")
		}
		refuses.Store(false)
		time.Sleep(time.Minute)
		b.wantAllowed("orders", "Read Describe")
	})
}

func TestAHungDiskDelaysNoChangeToAccess(t *testing.T) {
	inCluster(t, func(c *cluster) {
		b := c.newAuthorizer().create("allow User:alice * all t")
		b.alterUsers("a:ok", nil, upsert("a", 1, 4096))
		b.disk = make(chan struct{})
		defer close(b.disk)
		go b.opts.Applier.Apply(applier.Change{Roles: make([]metadata.Role, 1)})
		synctest.Wait()

		b.create("deny User:alice * all t").wantAllowed("t", "")
		b.alterUsers("a:ok", []deletion{{Name: "a", Mechanism: 1}})
		b.knows("a", false)
		expect(c, "error", b.alterQuotas("user", set("producer_byte_rate", 1)), nil)
		expect(c, "any quota", b.quotas.Any(), true)
	})
}
