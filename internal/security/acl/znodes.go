package acl

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Each kind of pattern has a tree of its own, and its own notifications.
const (
	literalRoot     = "/kafka-acl"
	literalChanges  = "/kafka-acl-changes"
	prefixedRoot    = "/kafka-acl-extended/prefixed"
	prefixedChanges = "/kafka-acl-extended-changes"
	changePrefix    = "/acl_changes_"

	formatVersion = 1
)

// The spellings in znodes.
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

func (p Pattern) parent() string {
	if p.Type == prefixed {
		return path.Join(prefixedRoot, ResourceNames[p.Resource])
	}
	return path.Join(literalRoot, ResourceNames[p.Resource])
}

func (p Pattern) path() string { return p.parent() + "/" + p.Name }

// families returns a nameless pattern for each node that patterns lie under.
func families() (all []Pattern) {
	for resource := range ResourceNames {
		all = append(all, Pattern{Resource: resource, Type: literal}, Pattern{Resource: resource, Type: prefixed})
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

func encodeEntries(entries []Entry) []byte {
	node := entriesJSON{Version: formatVersion}
	for _, e := range entries {
		node.ACLs = append(node.ACLs, entryJSON{e.Principal, PermissionNames[e.Permission], &e.Host, OperationNames[e.Operation]})
	}
	data, _ := json.Marshal(node) // strings and ints always encode
	return data
}

// decodeEntries takes all or nothing: the entry that it cannot read may be a denial.
func decodeEntries(data []byte) ([]Entry, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var node entriesJSON
	if err := json.Unmarshal(data, &node); err != nil {
		return nil, err
	}
	if node.Version != formatVersion || node.ACLs == nil {
		return nil, errors.New(`ACLs must have the form {"version":1,"acls":[…]}`)
	}
	entries := make([]Entry, len(node.ACLs))
	for i, stored := range node.ACLs {
		if stored.Host == nil {
			return nil, fmt.Errorf("entry %d has no host", i)
		}
		operation, badOperation := kmsg.ParseACLOperation(stored.Operation)
		permission, badPermission := kmsg.ParseACLPermissionType(stored.Permission)
		entries[i] = Entry{stored.Principal, *stored.Host, operation, permission}
		if err := cmp.Or(badOperation, badPermission, entries[i].Validate()); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i, err)
		}
	}
	return entries, nil
}

type changeJSON struct {
	Version  int    `json:"version"`
	Resource string `json:"resourceType"`
	Name     string `json:"name"`
	Kind     string `json:"patternType"`
}

// notify makes every broker read the pattern's node again.
func (p Pattern) notify() znode.Op {
	if p.Type == literal {
		return znode.CreateSequential(literalChanges+changePrefix, []byte(p.Resource.String()+":"+p.Name))
	}
	data, _ := json.Marshal(changeJSON{formatVersion, p.Resource.String(), p.Name, p.Type.String()}) // as above
	return znode.CreateSequential(prefixedChanges+changePrefix, data)
}

// decodeChange returns the pattern that a notification names, if it can.
func decodeChange(node znode.Node) (Pattern, bool) {
	change := changeJSON{Kind: literal.String()}
	if path.Dir(node.Path) == literalChanges {
		change.Resource, change.Name, _ = strings.Cut(string(node.Data), ":")
	} else if json.Unmarshal(node.Data, &change) != nil {
		return Pattern{}, false
	}
	// A name that is unknown gives a value that is not valid.
	resource, _ := kmsg.ParseACLResourceType(change.Resource)
	kind, _ := kmsg.ParseACLResourcePatternType(change.Kind)
	p := Pattern{resource, kind, change.Name}
	return p, p.Validate() == nil
}
