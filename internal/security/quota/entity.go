package quota

import (
	"cmp"
	"strings"
)

// Scope says whether an entity applies to users, client ids or addresses.
type Scope uint8

// The scopes.
const (
	Absent  Scope = iota
	Default       // each that has no quota of its own
	Named
)

// Part is the user, the client id or the address of an Entity.
type Part struct {
	Scope Scope
	Name  string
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

func (e Entity) compare(other Entity) int {
	return cmp.Or(e.User.compare(other.User), e.IP.compare(other.IP), e.Client.compare(other.Client))
}

func (p Part) compare(other Part) int {
	return cmp.Or(cmp.Compare(p.Scope, other.Scope), strings.Compare(p.Name, other.Name))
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
