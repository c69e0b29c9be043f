package acl

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// table is every ACL at one moment. It is immutable.
type table struct {
	revision uint64
	lists    map[Pattern]*list
	// prefixLengths are the lengths, rising, that prefixes of each resource
	// type have. A name is looked up once for each, however many ACLs there are.
	prefixLengths map[kmsg.ACLResourceType][]int
}

// list is the entries of one pattern, of which there is at least one unless
// they are unreadable.
type list struct {
	List
	byPrincipal map[string][]rule
}

// rule is an entry as decisions need it.
type rule struct {
	from            netip.Addr // the zero value matches all
	allowed, denied Operations
}

func newList(stored List) *list {
	l := &list{List: stored, byPrincipal: make(map[string][]rule)}
	for _, e := range stored.Entries {
		from, possible := parseHost(e.Host)
		if !possible {
			continue
		}
		r, ops := rule{from: from}, setOf(e.Operation)
		if e.Operation == kmsg.ACLOperationAll {
			ops = allOperations
		}
		if e.Permission == kmsg.ACLPermissionTypeDeny {
			r.denied = ops
		} else {
			r.allowed = ops | impliedBy(e.Operation)
		}
		l.byPrincipal[e.Principal] = append(l.byPrincipal[e.Principal], r)
	}
	return l
}

// impliedBy returns what else an entry allows. A denial implies nothing.
func impliedBy(op kmsg.ACLOperation) Operations {
	switch op {
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return setOf(kmsg.ACLOperationDescribe)
	case kmsg.ACLOperationAlterConfigs:
		return setOf(kmsg.ACLOperationDescribeConfigs)
	default:
		return 0
	}
}

// parseHost reports whether any client can match host. Kafka compares it with
// the address as Java prints it, and brokers of both kinds must decide alike.
func parseHost(host string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.Is4() {
		return addr, err == nil || host == wildcard
	}
	groups, raw := make([]string, 8), addr.As16()
	for i := range groups {
		groups[i] = fmt.Sprintf("%x", int(raw[2*i])<<8|int(raw[2*i+1]))
	}
	text, _, _ := strings.Cut(host, "%")
	return addr.WithZone(""), text == strings.Join(groups, ":")
}

// decision is what some lists say of one client.
type decision struct {
	allowed, denied Operations
	hasACLs         bool // whether there was a list, for anyone
}

func (d *decision) add(l *list, who Client) {
	if l == nil {
		return
	}
	d.hasACLs = true
	if l.Unreadable {
		d.denied = allOperations
	}
	for _, principal := range [...]string{who.Principal, everyone} {
		for _, r := range l.byPrincipal[principal] {
			if !r.from.IsValid() || r.from == who.From.WithZone("") {
				d.allowed, d.denied = d.allowed|r.allowed, d.denied|r.denied
			}
		}
	}
}

// decide reads every list that applies to all the resources of p.
func (t *table) decide(who Client, p Pattern) (d decision) {
	d.add(t.lists[Pattern{p.Resource, literal, wildcard}], who)
	if p.Type == literal {
		d.add(t.lists[p], who)
	}
	for _, n := range t.prefixLengths[p.Resource] {
		if n > len(p.Name) {
			break
		}
		d.add(t.lists[Pattern{p.Resource, prefixed, p.Name[:n]}], who)
	}
	return d
}

// allowsSome reports whether op is allowed on any resource of a type.
func (t *table) allowsSome(who Client, op kmsg.ACLOperation, resource kmsg.ACLResourceType) bool {
	for p, l := range t.lists {
		var own decision
		if p.Resource == resource {
			own.add(l, who)
		}
		if own.allowed.Has(op) && !t.decide(who, p).denied.Has(op) {
			return true
		}
	}
	return false
}

// with returns the table after changes, in which an empty list removes its pattern.
func (t *table) with(changes map[Pattern]List) *table {
	next := &table{revision: t.revision + 1, lists: maps.Clone(t.lists), prefixLengths: make(map[kmsg.ACLResourceType][]int)}
	for p, l := range changes {
		if len(l.Entries) > 0 || l.Unreadable {
			next.lists[p] = newList(l)
		} else {
			delete(next.lists, p)
		}
	}
	for p := range next.lists {
		if p.Type != prefixed {
			continue
		}
		lengths := next.prefixLengths[p.Resource]
		if at, known := slices.BinarySearch(lengths, len(p.Name)); !known {
			next.prefixLengths[p.Resource] = slices.Insert(lengths, at, len(p.Name))
		}
	}
	return next
}

// matching returns, in order, the patterns that any of filters is about.
func (t *table) matching(filters ...filter) []Pattern {
	var found []Pattern
	for p := range t.lists {
		if slices.ContainsFunc(filters, func(f filter) bool { return f.matchesPattern(p) }) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, Pattern.Compare)
	return found
}
