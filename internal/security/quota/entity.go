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

// Scope is how an entity speaks of users, client ids or addresses.
type Scope uint8

const (
	Absent  Scope = iota
	Default       // each that has no quota of its own
	Named
)

type Part struct {
	Scope Scope
	Name  string
}

func (p Part) node() string {
	if p.Scope == Default {
		return defaultNode
	}
	return znode.SanitizeEntity(p.Name)
}

func partOf(node string) (Part, bool) {
	if node == defaultNode {
		return Part{Scope: Default}, true
	}
	name, err := znode.DesanitizeEntity(node)
	return Part{Named, name}, err == nil && !strings.Contains(node, "/")
}

// Entity is whom a quota is for. One with an address has nothing else.
type Entity struct{ User, Client, IP Part }

// The names of an entity's parts on the wire.
const userType, clientType, ipType = "user", "client-id", "ip"

var partTypes = [...]string{userType, clientType, ipType}

// part returns nil for a type that does not exist.
func (e *Entity) part(partType string) *Part {
	switch partType {
	case userType:
		return &e.User
	case clientType:
		return &e.Client
	case ipType:
		return &e.IP
	}
	return nil
}

func (e Entity) path() string {
	switch {
	case e.IP.Scope != Absent:
		return ipsPath + "/" + e.IP.node()
	case e.User.Scope == Absent:
		return clientsPath + "/" + e.Client.node()
	case e.Client.Scope == Absent:
		return znode.UserConfigsPath + "/" + e.User.node()
	}
	return znode.UserConfigsPath + "/" + e.User.node() + clientsBelow + e.Client.node()
}

// entityAt undoes path.
func entityAt(path string) (e Entity, ok bool) {
	if node, under := strings.CutPrefix(path, ipsPath+"/"); under {
		e.IP, ok = partOf(node)
	} else if node, under := strings.CutPrefix(path, clientsPath+"/"); under {
		e.Client, ok = partOf(node)
	} else if node, under := strings.CutPrefix(path, znode.UserConfigsPath+"/"); under {
		user, client, both := strings.Cut(node, clientsBelow)
		if e.User, ok = partOf(user); ok && both {
			e.Client, ok = partOf(client)
		}
	}
	return e, ok
}

// shape is an entity less its names.
type shape struct{ user, client Scope }

// precedence lists the shapes of entity that apply to a client, strongest first.
var precedence = [...]shape{
	{Named, Named}, {Named, Default}, {Named, Absent},
	{Default, Named}, {Default, Default}, {Default, Absent},
	{Absent, Named}, {Absent, Default},
}

// entityOf returns the entity of this shape that would apply to a client.
func (s shape) entityOf(user, clientID string) Entity {
	e := Entity{User: Part{Scope: s.user}, Client: Part{Scope: s.client}}
	if s.user == Named {
		e.User.Name = user
	}
	if s.client == Named {
		e.Client.Name = clientID
	}
	return e
}
