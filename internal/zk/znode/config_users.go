package znode

import (
	"net/url"
	"strings"
)

// UserConfigsPath has a child for each user with SCRAM credentials or quotas.
const UserConfigsPath = ConfigPath + "/users"

// UserConfigPath is the node that holds a user's SCRAM credentials and quotas.
func UserConfigPath(user string) string { return UserConfigsPath + "/" + SanitizeEntity(user) }

// SanitizeEntity turns a user's name or a client id into the name of a node.
func SanitizeEntity(name string) string {
	return strings.ReplaceAll(strings.ReplaceAll(url.QueryEscape(name), "+", "%20"), "~", "%7E")
}

// DesanitizeEntity undoes SanitizeEntity.
func DesanitizeEntity(node string) (string, error) { return url.QueryUnescape(node) }
