package acl

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	aTopic     = kmsg.ACLResourceTypeTopic
	everything = "Read Write Create Delete Alter Describe DescribeConfigs AlterConfigs"
)

var alice = Client{"User:alice", netip.MustParseAddr("192.0.2.1")}

// withACLs reads ACLs such as "allow User:alice * read orders". A name that ends in … is a prefix.
func withACLs(opts Options, acls ...string) *Authorizer {
	lists := map[Pattern]List{}
	for _, text := range acls {
		words := strings.Fields(text)
		p, e := Pattern{aTopic, literal, words[4]}, Entry{Principal: words[1], Host: words[2]}
		e.Permission, _ = kmsg.ParseACLPermissionType(words[0])
		e.Operation, _ = kmsg.ParseACLOperation(words[3])
		if prefix, ok := strings.CutSuffix(p.Name, "…"); ok {
			p.Type, p.Name = prefixed, prefix
		}
		lists[p] = List{Entries: append(lists[p].Entries, e)}
	}
	opts.Logger = slog.New(slog.DiscardHandler)
	a := New(opts)
	a.Set(lists)
	return a
}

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
			b := withACLs(c.opts, c.acls...)
			var got []string
			for op := range kmsg.ACLOperationDescribeTokens {
				if b.Allowed(alice, aTopic, "orders").Has(op) {
					got = append(got, OperationNames[op])
				}
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("alice may %v, want [%s]", got, c.want)
			}
			if got := b.MayWriteSomeTopic(alice); got != c.writesSome {
				t.Errorf("may write to some topic: %t", got)
			}
		})
	}
}

func TestAnIPv6HostMatchesOnlyAsJavaPrintsIt(t *testing.T) {
	b := withACLs(Options{}, "allow User:* 0:0:0:0:0:0:0:1 read long", "allow User:* ::1 read short")
	local := Client{"User:alice", netip.IPv6Loopback()}
	if b.Allowed(local, aTopic, "long") == 0 || b.Allowed(local, aTopic, "short") != 0 {
		t.Error("the decisions differ from Kafka's")
	}
}

func TestWithoutAnAuthorizerACLsAreRefused(t *testing.T) {
	var none *Authorizer
	resp := none.CreateACLs(t.Context(), nil, &kmsg.CreateACLsRequest{Creations: make([]kmsg.CreateACLsRequestCreation, 1)})
	if code := resp.Results[0].ErrorCode; code != kerr.SecurityDisabled.Code {
		t.Errorf("got %v", kerr.ErrorForCode(code))
	}
}

func BenchmarkAllowed(b *testing.B) {
	acls := make([]string, 10_000)
	for i := range acls {
		acls[i] = fmt.Sprintf("allow User:alice * read team%d…", i)
	}
	a := withACLs(Options{}, acls...)
	b.ReportAllocs()
	for b.Loop() {
		if a.Allowed(alice, aTopic, "team5000.orders") == 0 {
			b.Fatal("denied")
		}
	}
}
