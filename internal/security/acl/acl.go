// Package acl decides what a client may do, as Kafka's AclAuthorizer does and
// from the same znodes. It also serves the three APIs that manage ACLs.
//
// Decisions read an immutable table and take no lock. Whoever replaces the
// table holds Authorizer.turn.
package acl

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// ClusterName is the name of the one resource of type Cluster.
const ClusterName = "kafka-cluster"

const (
	wildcard = "*"
	everyone = "User:*"

	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
)

// Client is who asks.
type Client struct {
	Principal string // as "User:name"
	From      netip.Addr
}

// Operations is a set, with the bits of an "authorized operations" field.
type Operations int32

// Has reports whether op is in the set.
func (set Operations) Has(op kmsg.ACLOperation) bool { return set&(1<<op) != 0 }

func setOf(ops ...kmsg.ACLOperation) (set Operations) {
	for _, op := range ops {
		set |= 1 << op
	}
	return set
}

const allOperations Operations = -1

// pattern is the resources that some entries are about. Each has a znode.
type pattern struct {
	resource kmsg.ACLResourceType
	kind     kmsg.ACLResourcePatternType
	name     string
}

func (p pattern) compare(other pattern) int {
	return cmp.Or(cmp.Compare(p.resource, other.resource), cmp.Compare(p.kind, other.kind), strings.Compare(p.name, other.name))
}

// covers reports whether the pattern applies to the resource of that name.
func (p pattern) covers(name string) bool {
	if p.kind == prefixed {
		return strings.HasPrefix(name, p.name)
	}
	return p.name == name || p.name == wildcard
}

func (p pattern) validate() error {
	switch {
	case resourceNames[p.resource] == "":
		return fmt.Errorf("an ACL cannot have the resource type %s", p.resource)
	case p.kind != literal && p.kind != prefixed:
		return fmt.Errorf("an ACL's pattern is LITERAL or PREFIXED, not %s", p.kind)
	case p.name == "":
		return errors.New("an ACL needs a resource name")
	case strings.Contains(p.name, "/") || znode.ValidatePath(p.path()) != nil:
		return fmt.Errorf("the resource name %q cannot be the name of a znode", p.name)
	}
	return nil
}

// entry allows or denies one operation to one principal.
type entry struct {
	principal, host string
	operation       kmsg.ACLOperation
	permission      kmsg.ACLPermissionType
}

func (e entry) validate() error {
	switch {
	case operationNames[e.operation] == "":
		return fmt.Errorf("an ACL cannot have the operation %s", e.operation)
	case permissionNames[e.permission] == "":
		return fmt.Errorf("an ACL's permission is ALLOW or DENY, not %s", e.permission)
	case !strings.Contains(e.principal, ":"):
		return fmt.Errorf("the principal %q must have the form User:name", e.principal)
	}
	return nil
}

// filter selects ACLs. A nil field matches anything.
type filter kmsg.DeleteACLsRequestFilter

func (f filter) validate() error {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && resourceNames[f.ResourceType] == "":
		return fmt.Errorf("there is no resource type %d", f.ResourceType)
	case f.ResourcePatternType < kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType > prefixed:
		return fmt.Errorf("there is no pattern type %d", f.ResourcePatternType)
	case f.Operation != kmsg.ACLOperationAny && operationNames[f.Operation] == "":
		return fmt.Errorf("there is no operation %d", f.Operation)
	case f.PermissionType != kmsg.ACLPermissionTypeAny && permissionNames[f.PermissionType] == "":
		return fmt.Errorf("there is no permission type %d", f.PermissionType)
	}
	return nil
}

func (f filter) matchesPattern(p pattern) bool {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != p.resource:
		return false
	case f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch:
		return f.ResourceName == nil || p.covers(*f.ResourceName)
	}
	return (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == p.kind) && matches(f.ResourceName, p.name)
}

func (f filter) matchesEntry(e entry) bool {
	return matches(f.Principal, e.principal) && matches(f.Host, e.host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == e.operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == e.permission)
}

func matches(wanted *string, text string) bool { return wanted == nil || *wanted == text }
