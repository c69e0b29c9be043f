package quota

import (
	"strings"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Where quotas are stored, besides znode.UserConfigsPath.
const (
	clientsPath = znode.ConfigPath + "/clients"
	ipsPath     = znode.ConfigPath + "/ips"
	// clientsBelow joins a user's node to those of its client ids.
	clientsBelow = "/clients/"
	defaultNode  = "<default>"
)

// Roots returns the nodes under which quotas are stored.
func Roots() []string { return []string{znode.UserConfigsPath, clientsPath, ipsPath} }

// scope is how an entity speaks of users, client ids or addresses.
type scope uint8

const (
	absent    scope = iota
	byDefault       // each that has no quota of its own
	byName
)

type part struct {
	scope scope
	name  string
}

func (p part) node() string {
	if p.scope == byDefault {
		return defaultNode
	}
	return znode.SanitizeEntity(p.name)
}

func partOf(node string) (part, bool) {
	if node == defaultNode {
		return part{scope: byDefault}, true
	}
	name, err := znode.DesanitizeEntity(node)
	return part{byName, name}, err == nil && !strings.Contains(node, "/")
}

// entity is whom a quota is for. One with an address has nothing else.
type entity struct{ user, client, ip part }

// The names of an entity's parts on the wire.
const userType, clientType, ipType = "user", "client-id", "ip"

var partTypes = [...]string{userType, clientType, ipType}

// part returns nil for a type that does not exist.
func (e *entity) part(partType string) *part {
	switch partType {
	case userType:
		return &e.user
	case clientType:
		return &e.client
	case ipType:
		return &e.ip
	}
	return nil
}

func (e entity) path() string {
	switch {
	case e.ip.scope != absent:
		return ipsPath + "/" + e.ip.node()
	case e.user.scope == absent:
		return clientsPath + "/" + e.client.node()
	case e.client.scope == absent:
		return znode.UserConfigsPath + "/" + e.user.node()
	}
	return znode.UserConfigsPath + "/" + e.user.node() + clientsBelow + e.client.node()
}

// entityAt undoes path.
func entityAt(path string) (e entity, ok bool) {
	if node, under := strings.CutPrefix(path, ipsPath+"/"); under {
		e.ip, ok = partOf(node)
	} else if node, under := strings.CutPrefix(path, clientsPath+"/"); under {
		e.client, ok = partOf(node)
	} else if node, under := strings.CutPrefix(path, znode.UserConfigsPath+"/"); under {
		user, client, both := strings.Cut(node, clientsBelow)
		if e.user, ok = partOf(user); ok && both {
			e.client, ok = partOf(client)
		}
	}
	return e, ok
}

// shape is an entity less its names.
type shape struct{ user, client scope }

// precedence lists the shapes of entity that apply to a client, strongest first.
var precedence = [...]shape{
	{byName, byName}, {byName, byDefault}, {byName, absent},
	{byDefault, byName}, {byDefault, byDefault}, {byDefault, absent},
	{absent, byName}, {absent, byDefault},
}

// entityOf returns the entity of this shape that would apply to a client.
func (s shape) entityOf(user, clientID string) entity {
	e := entity{user: part{scope: s.user}, client: part{scope: s.client}}
	if s.user == byName {
		e.user.name = user
	}
	if s.client == byName {
		e.client.name = clientID
	}
	return e
}
