package acls

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

type operations = []kmsg.ACLOperation

// A resourceKind has a flag, the operations that apply to it beside All, and
// those that --producer and --consumer stand for.
type resourceKind struct {
	flag                      string
	kind                      kmsg.ACLResourceType
	all, producing, consuming operations
}

const (
	opRead, opWrite, opCreate, opDelete = kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete
	opAlter, opDescribe                 = kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe
	opAlterConfigs, opDescribeConfigs   = kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationDescribeConfigs
)

var resourceKinds = []resourceKind{
	{
		flag: "topic", kind: kmsg.ACLResourceTypeTopic,
		all:       operations{opRead, opWrite, opCreate, opDelete, opAlter, opDescribe, opDescribeConfigs, opAlterConfigs},
		producing: operations{opWrite, opCreate, opDescribe}, consuming: operations{opRead, opDescribe},
	},
	{flag: "group", kind: kmsg.ACLResourceTypeGroup, all: operations{opRead, opDelete, opDescribe}, consuming: operations{opRead}},
	{flag: "cluster", kind: kmsg.ACLResourceTypeCluster, all: operations{
		opCreate, opAlter, opDescribe, kmsg.ACLOperationClusterAction, opDescribeConfigs, opAlterConfigs, kmsg.ACLOperationIdempotentWrite,
	}},
	{flag: "transactional-id", kind: kmsg.ACLResourceTypeTransactionalId, all: operations{opWrite, opDescribe}, producing: operations{opWrite, opDescribe}},
	{flag: "delegation-token", kind: kmsg.ACLResourceTypeDelegationToken, all: operations{opDescribe}},
	{flag: "user-principal", kind: kmsg.ACLResourceTypeUser, all: operations{kmsg.ACLOperationCreateTokens, kmsg.ACLOperationDescribeTokens}},
}

var theCluster = resource{kmsg.ACLResourceTypeCluster, "kafka-cluster", kmsg.ACLResourcePatternTypeLiteral}

// values returns what a repeatable flag was given.
func (t *tool) values(flag string) []string {
	values, _ := t.Flags().GetStringArray(flag)
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	return values
}

func (t *tool) pattern() (kmsg.ACLResourcePatternType, error) {
	pattern, err := kmsg.ParseACLResourcePatternType(t.patternType)
	if t.Given("add") && pattern != kmsg.ACLResourcePatternTypeLiteral && pattern != kmsg.ACLResourcePatternTypePrefixed {
		return 0, t.Misuse("--resource-pattern-type must be literal or prefixed for a new rule")
	}
	if err != nil {
		return 0, t.Misuse("--resource-pattern-type must be literal, prefixed, any or match")
	}
	return pattern, nil
}

func (t *tool) readResources(*clientcmd.Output) error {
	pattern, err := t.pattern()
	if err != nil {
		return err
	}
	for _, k := range resourceKinds {
		if k.kind == theCluster.kind {
			if name, _ := t.Flags().GetString(k.flag); t.Given(k.flag) && name != theCluster.name {
				return t.Misuse("--cluster needs no name; in rules, every cluster is called %s", theCluster.name)
			}
			if t.Given(k.flag) || t.idempotent {
				t.resources = append(t.resources, theCluster)
			}
			continue
		}
		// As a filter, an empty name would match every rule.
		names := t.values(k.flag)
		if t.Given(k.flag) && (len(names) == 0 || slices.Contains(names, "")) {
			return t.Misuse("--%s needs a name, or * for all", k.flag)
		}
		for _, name := range names {
			t.resources = append(t.resources, resource{k.kind, name, pattern})
		}
	}
	return checkPrincipals(t.principals)
}

func checkPrincipals(principals []string) error {
	for _, principal := range principals {
		if kind, name, _ := strings.Cut(principal, ":"); kind == "" || name == "" {
			return fmt.Errorf("the principal %q needs its type and its name, as in User:alice", principal)
		}
	}
	return nil
}

func (t *tool) readRules(out *clientcmd.Output) error {
	if err := t.readResources(out); err != nil {
		return err
	}
	who, err := t.subjects(out)
	switch {
	case err != nil:
		return err
	case len(t.resources) == 0:
		return t.Misuse("name a resource, as with --topic, --group, --cluster or --transactional-id")
	case t.idempotent && !t.producer:
		return t.Misuse("--idempotent goes with --producer")
	case (t.producer || t.consumer) && !t.Given("topic"):
		return t.Misuse("--producer and --consumer need a --topic")
	case t.consumer && !t.Given("group"):
		return t.Misuse("--consumer needs a --group")
	// Without a principal, --remove takes every rule, whatever the operation.
	case len(who) == 0 && (t.Given("add") || t.Given("operation") || t.producer || t.consumer):
		return t.Misuse("add --allow-principal or --deny-principal")
	}
	t.rules = make(map[resource][]rule)
	for _, on := range t.resources {
		ops, err := t.operationsOn(resourceKinds[slices.IndexFunc(resourceKinds, func(k resourceKind) bool { return k.kind == on.kind })])
		if err != nil {
			return err
		}
		for _, r := range who {
			for _, r.operation = range ops {
				t.rules[on] = append(t.rules[on], r)
			}
		}
	}
	return nil
}

// subjects returns a rule, still without its operation, for each principal and host.
func (t *tool) subjects(out *clientcmd.Output) ([]rule, error) {
	var who []rule
	for _, permission := range []kmsg.ACLPermissionType{kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny} {
		verb := strings.ToLower(permission.String())
		principals, hosts := t.values(verb+"-principal"), t.values(verb+"-host")
		if err := checkPrincipals(principals); err != nil {
			return nil, err
		}
		switch {
		case len(principals) == 0 && (t.Given(verb+"-principal") || t.Given(verb+"-host")):
			return nil, t.Misuse("--%s-principal needs a principal, as in User:alice", verb)
		case t.Given(verb+"-host") && (len(hosts) == 0 || slices.Contains(hosts, "")):
			return nil, t.Misuse("--%s-host needs an IP address, or * for all", verb)
		case len(hosts) == 0:
			hosts = []string{"*"}
		}
		for _, host := range hosts {
			if _, err := netip.ParseAddr(host); err != nil && host != "*" && t.Given("add") {
				out.Warn("the host %q is no IP address, so the rule will match no client", host)
			}
			for _, principal := range principals {
				who = append(who, rule{principal: principal, host: host, permission: permission})
			}
		}
	}
	return who, nil
}

func (t *tool) operationsOn(k resourceKind) (operations, error) {
	var ops operations
	if t.producer {
		ops = append(ops, k.producing...)
	}
	if t.consumer {
		ops = append(ops, k.consuming...)
	}
	if t.idempotent && k.kind == theCluster.kind {
		ops = append(ops, kmsg.ACLOperationIdempotentWrite)
	}
	for _, text := range t.operations {
		op, _ := kmsg.ParseACLOperation(strings.TrimSpace(text))
		if op != kmsg.ACLOperationAll && !slices.Contains(k.all, op) {
			return nil, t.Misuse("--operation %q does not apply to --%s, which has %s and ALL", text, k.flag, clientcmd.JoinWith(k.all, ", "))
		}
		ops = append(ops, op)
	}
	if len(ops) == 0 && (t.producer || t.consumer) {
		return nil, t.Misuse("this role needs nothing of --%s; give it in a command of its own", k.flag)
	}
	if len(ops) == 0 {
		return operations{kmsg.ACLOperationAll}, nil
	}
	slices.Sort(ops)
	return slices.Compact(ops), nil
}
