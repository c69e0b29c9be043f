// Package acl decides what a client may do, as Kafka's AclAuthorizer does. It
// also serves the three APIs that manage ACLs.
//
// Decisions read an immutable table and take no lock.
package acl

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ClusterName is the name of the one resource of type Cluster.
const ClusterName = "kafka-cluster"

const (
	wildcard = "*"
	everyone = "User:*"

	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
)

// Kafka's names for the values that an ACL may have.
var (
	ResourceNames = map[kmsg.ACLResourceType]string{
		kmsg.ACLResourceTypeTopic: "Topic", kmsg.ACLResourceTypeGroup: "Group", kmsg.ACLResourceTypeCluster: "Cluster",
		kmsg.ACLResourceTypeTransactionalId: "TransactionalId", kmsg.ACLResourceTypeDelegationToken: "DelegationToken", kmsg.ACLResourceTypeUser: "User",
	}
	OperationNames = map[kmsg.ACLOperation]string{
		kmsg.ACLOperationAll: "All", kmsg.ACLOperationRead: "Read", kmsg.ACLOperationWrite: "Write", kmsg.ACLOperationCreate: "Create",
		kmsg.ACLOperationDelete: "Delete", kmsg.ACLOperationAlter: "Alter", kmsg.ACLOperationDescribe: "Describe",
		kmsg.ACLOperationClusterAction: "ClusterAction", kmsg.ACLOperationDescribeConfigs: "DescribeConfigs",
		kmsg.ACLOperationAlterConfigs: "AlterConfigs", kmsg.ACLOperationIdempotentWrite: "IdempotentWrite",
		kmsg.ACLOperationCreateTokens: "CreateTokens", kmsg.ACLOperationDescribeTokens: "DescribeTokens",
	}
	PermissionNames = map[kmsg.ACLPermissionType]string{kmsg.ACLPermissionTypeAllow: "Allow", kmsg.ACLPermissionTypeDeny: "Deny"}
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

// Pattern is the resources that some entries are about.
type Pattern struct {
	Resource kmsg.ACLResourceType
	Type     kmsg.ACLResourcePatternType
	Name     string
}

// Compare orders patterns by resource type, pattern type and name.
func (p Pattern) Compare(other Pattern) int {
	return cmp.Or(cmp.Compare(p.Resource, other.Resource), cmp.Compare(p.Type, other.Type), strings.Compare(p.Name, other.Name))
}

// covers reports whether the pattern applies to the resource of that name.
func (p Pattern) covers(name string) bool {
	if p.Type == prefixed {
		return strings.HasPrefix(name, p.Name)
	}
	return p.Name == name || p.Name == wildcard
}

// Validate says why no ACL can have this pattern.
func (p Pattern) Validate() error {
	switch {
	case ResourceNames[p.Resource] == "":
		return fmt.Errorf("an ACL cannot have the resource type %s", p.Resource)
	case p.Type != literal && p.Type != prefixed:
		return fmt.Errorf("an ACL's pattern is LITERAL or PREFIXED, not %s", p.Type)
	case p.Name == "":
		return errors.New("an ACL needs a resource name")
	}
	return nil
}

// Entry allows or denies one operation to one principal.
type Entry struct {
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// Validate says why no ACL can have this entry.
func (e Entry) Validate() error {
	switch {
	case OperationNames[e.Operation] == "":
		return fmt.Errorf("an ACL cannot have the operation %s", e.Operation)
	case PermissionNames[e.Permission] == "":
		return fmt.Errorf("an ACL's permission is ALLOW or DENY, not %s", e.Permission)
	case !strings.Contains(e.Principal, ":"):
		return fmt.Errorf("the principal %q must have the form User:name", e.Principal)
	}
	return nil
}

// filter selects ACLs. A nil field matches anything.
type filter kmsg.DeleteACLsRequestFilter

func (f filter) validate() error {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && ResourceNames[f.ResourceType] == "":
		return fmt.Errorf("there is no resource type %d", f.ResourceType)
	case f.ResourcePatternType < kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType > prefixed:
		return fmt.Errorf("there is no pattern type %d", f.ResourcePatternType)
	case f.Operation != kmsg.ACLOperationAny && OperationNames[f.Operation] == "":
		return fmt.Errorf("there is no operation %d", f.Operation)
	case f.PermissionType != kmsg.ACLPermissionTypeAny && PermissionNames[f.PermissionType] == "":
		return fmt.Errorf("there is no permission type %d", f.PermissionType)
	}
	return nil
}

func (f filter) matchesPattern(p Pattern) bool {
	switch {
	case f.ResourceType != kmsg.ACLResourceTypeAny && f.ResourceType != p.Resource:
		return false
	case f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch:
		return f.ResourceName == nil || p.covers(*f.ResourceName)
	}
	return (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == p.Type) && matches(f.ResourceName, p.Name)
}

func (f filter) matchesEntry(e Entry) bool {
	return matches(f.Principal, e.Principal) && matches(f.Host, e.Host) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == e.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == e.Permission)
}

func matches(wanted *string, text string) bool { return wanted == nil || *wanted == text }
