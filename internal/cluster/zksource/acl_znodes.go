package zksource

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/acl"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Each kind of pattern has a tree of its own, and its own notifications.
const (
	literalRoot     = "/kafka-acl"
	literalChanges  = "/kafka-acl-changes"
	prefixedRoot    = "/kafka-acl-extended/prefixed"
	prefixedChanges = "/kafka-acl-extended-changes"
	aclChangePrefix = "/acl_changes_"

	aclFormatVersion = 1

	literalType  = kmsg.ACLResourcePatternTypeLiteral
	prefixedType = kmsg.ACLResourcePatternTypePrefixed
)

func aclParent(p acl.Pattern) string {
	if p.Type == prefixedType {
		return path.Join(prefixedRoot, acl.ResourceNames[p.Resource])
	}
	return path.Join(literalRoot, acl.ResourceNames[p.Resource])
}

func aclPath(p acl.Pattern) string { return aclParent(p) + "/" + p.Name }

func canStore(p acl.Pattern) bool {
	return !strings.Contains(p.Name, "/") && znode.ValidatePath(aclPath(p)) == nil
}

// aclParents returns a nameless pattern for each node that patterns lie under.
func aclParents() (all []acl.Pattern) {
	for resource := range acl.ResourceNames {
		all = append(all, acl.Pattern{Resource: resource, Type: literalType}, acl.Pattern{Resource: resource, Type: prefixedType})
	}
	return all
}

type entriesJSON struct {
	ACLs    []entryJSON `json:"acls"`
	Version int         `json:"version"`
}

type entryJSON struct {
	Principal  string  `json:"principal"`
	Permission string  `json:"permissionType"`
	Host       *string `json:"host"`
	Operation  string  `json:"operation"`
}

func encodeEntries(entries []acl.Entry) []byte {
	node := entriesJSON{Version: aclFormatVersion}
	for _, e := range entries {
		node.ACLs = append(node.ACLs, entryJSON{e.Principal, acl.PermissionNames[e.Permission], &e.Host, acl.OperationNames[e.Operation]})
	}
	data, _ := json.Marshal(node) // strings and ints always encode
	return data
}

// decodeEntries takes all or nothing: the entry that it cannot read may be a denial.
func decodeEntries(data []byte) ([]acl.Entry, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var node entriesJSON
	if err := json.Unmarshal(data, &node); err != nil {
		return nil, err
	}
	if node.Version != aclFormatVersion || node.ACLs == nil {
		return nil, errors.New(`ACLs must have the form {"version":1,"acls":[…]}`)
	}
	entries := make([]acl.Entry, len(node.ACLs))
	for i, stored := range node.ACLs {
		if stored.Host == nil {
			return nil, fmt.Errorf("entry %d has no host", i)
		}
		operation, badOperation := kmsg.ParseACLOperation(stored.Operation)
		permission, badPermission := kmsg.ParseACLPermissionType(stored.Permission)
		entries[i] = acl.Entry{Principal: stored.Principal, Host: *stored.Host, Operation: operation, Permission: permission}
		if err := cmp.Or(badOperation, badPermission, entries[i].Validate()); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i, err)
		}
	}
	return entries, nil
}

type aclChangeJSON struct {
	Version  int    `json:"version"`
	Resource string `json:"resourceType"`
	Name     string `json:"name"`
	Kind     string `json:"patternType"`
}

// notifyACLChange makes every broker read the pattern's node again.
func notifyACLChange(p acl.Pattern) znode.Op {
	if p.Type == literalType {
		return znode.CreateSequential(literalChanges+aclChangePrefix, []byte(p.Resource.String()+":"+p.Name))
	}
	data, _ := json.Marshal(aclChangeJSON{aclFormatVersion, p.Resource.String(), p.Name, p.Type.String()}) // as above
	return znode.CreateSequential(prefixedChanges+aclChangePrefix, data)
}

// decodeACLChange returns the pattern that a notification names, if it can.
func decodeACLChange(node znode.Node) (acl.Pattern, bool) {
	change := aclChangeJSON{Kind: literalType.String()}
	if path.Dir(node.Path) == literalChanges {
		change.Resource, change.Name, _ = strings.Cut(string(node.Data), ":")
	} else if json.Unmarshal(node.Data, &change) != nil {
		return acl.Pattern{}, false
	}
	// A name that is unknown gives a value that is not valid.
	resource, _ := kmsg.ParseACLResourceType(change.Resource)
	kind, _ := kmsg.ParseACLResourcePatternType(change.Kind)
	p := acl.Pattern{Resource: resource, Type: kind, Name: change.Name}
	return p, p.Validate() == nil && canStore(p)
}
