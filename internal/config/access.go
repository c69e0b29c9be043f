package config

import (
	"slices"
	"strings"
)

const aclAuthorizer = "kafka.security.authorizer.AclAuthorizer"

var accessSettings = slices.Concat(
	implemented("ACLs, quotas and memory",
		define("authorizer.class.name", stringKind, "", authorizerClass),
		define("allow.everyone.if.no.acl.found", boolKind, "false", hidden),
		define("super.users", stringKind, unset, hidden),
		define("quota.window.num", intKind, "11", between(1, 3600)),
		define("quota.window.size.seconds", intKind, "1", between(1, 86400)),
		define("klamm.memory.limit.bytes", longKind, "0", atLeast(0)),
	),
	refused("ACLs in another ZooKeeper",
		define("authorizer.zookeeper.url", stringKind, unset, hidden),
	),
)

func authorizerClass(s *setting) {
	s.validator = textValidator(aclAuthorizer+", or nothing", func(value string) bool { return value == "" || value == aclAuthorizer })
}

// minMemoryLimit is the least memory with which a broker can serve a few clients.
const minMemoryLimit = 64 << 20

func readAccess(v *view, b *Broker) *settingError {
	b.AuthorizerEnabled = v.text("authorizer.class.name") == aclAuthorizer
	for principal := range strings.SplitSeq(v.text("super.users"), ";") {
		if principal = trim(principal); strings.Contains(principal, ":") {
			b.SuperUsers = append(b.SuperUsers, principal)
		} else if principal != "" && b.AuthorizerEnabled {
			return v.errorf("super.users", "must list principals such as User:name, with semicolons between them")
		}
	}
	if 0 < b.MemoryLimitBytes && b.MemoryLimitBytes < minMemoryLimit {
		return v.errorf("klamm.memory.limit.bytes", "must be 0, or at least %d", minMemoryLimit)
	}
	return nil
}
