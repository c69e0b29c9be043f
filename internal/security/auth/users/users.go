// Package users keeps SCRAM credentials in the nodes under /config/users, and
// serves the two requests that manage them. Logins read a copy in memory, so
// they cost the store nothing and outlast its outages. It takes no locks.
package users

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/security/auth/scram"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Options are what New needs.
type Options struct {
	// Session returns the broker's current session.
	Session func() znode.Session
	// Reread has Apply called for those of these nodes that have changed.
	Reread func(ctx context.Context, paths ...string) error
	// Timeout bounds each request.
	Timeout time.Duration
	Logger  *slog.Logger
}

// Directory is the cluster's SCRAM users. It is safe for concurrent use.
type Directory struct {
	opts Options
	// credentials maps a key to a scram.Credential.
	credentials sync.Map
}

type key struct {
	user      string
	mechanism scram.Mechanism
}

// New returns a Directory that knows no users until Apply is called.
func New(opts Options) *Directory { return &Directory{opts: opts} }

// Lookup is a scram.Lookup.
func (d *Directory) Lookup(user string, m scram.Mechanism) (scram.Credential, bool) {
	value, _ := d.credentials.Load(key{user, m})
	credential, ok := value.(scram.Credential)
	return credential, ok
}

// Apply takes note of the content of a node under /config/users. A credential
// that cannot be read lets nobody in.
func (d *Directory) Apply(path string, values map[string]string) {
	user, ok := userAt(path)
	if !ok {
		return
	}
	for _, m := range scram.Mechanisms() {
		text, present := values[m.String()]
		credential, err := scram.DecodeCredential(text)
		if err == nil {
			d.credentials.Store(key{user, m}, credential)
			continue
		}
		d.credentials.Delete(key{user, m})
		if present {
			d.opts.Logger.Error("a user cannot log in", "path", path, "mechanism", m.String(), "error", err)
		}
	}
}

// userAt leaves out the default user, and the nodes below a user's own.
func userAt(path string) (string, bool) {
	node, ok := strings.CutPrefix(path, znode.UserConfigsPath+"/")
	user, err := znode.DesanitizeEntity(node)
	return user, ok && err == nil && znode.SanitizeEntity(user) == node
}

// AddFirst stores a credential if the cluster has none at all. Brokers that
// log in to each other with SCRAM could otherwise never be asked to store one.
func (d *Directory) AddFirst(ctx context.Context, user string, m scram.Mechanism, password string) error {
	for range d.credentials.Range {
		return nil
	}
	credential, err := m.FromPassword(password)
	if err != nil {
		return err
	}
	if err := d.store(ctx, user, change{m: credential.Encode()}); err != nil {
		return err
	}
	return d.opts.Reread(ctx, znode.UserConfigPath(user))
}
