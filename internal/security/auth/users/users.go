// Package users has the cluster's SCRAM credentials, and serves the two requests
// that manage them. Authentication reads a copy in memory, so it costs the store
// nothing and works while the store is down. It takes no locks.
package users

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
)

// Credentials are those of one user.
type Credentials struct {
	ByMechanism map[scram.Mechanism]scram.Credential
	// Err says why some credential could not be read. That one lets nobody in.
	Err error
}

// Decode reads the credentials among a user's stored settings.
func Decode(settings map[string]string) Credentials {
	c := Credentials{ByMechanism: map[scram.Mechanism]scram.Credential{}}
	for _, m := range scram.Mechanisms() {
		if text, present := settings[m.String()]; present {
			if credential, err := scram.DecodeCredential(text); err == nil {
				c.ByMechanism[m] = credential
			} else {
				c.Err = fmt.Errorf("%s: %w", m, err)
			}
		}
	}
	return c
}

// Cache holds the credentials in force. The zero value has none. It is safe for
// concurrent use.
type Cache struct {
	byUser sync.Map // of Credentials
}

// Set replaces a user's credentials.
func (c *Cache) Set(user string, credentials Credentials) {
	if len(credentials.ByMechanism) == 0 && credentials.Err == nil {
		c.byUser.Delete(user)
	} else {
		c.byUser.Store(user, credentials)
	}
}

// Lookup is a scram.Lookup.
func (c *Cache) Lookup(user string, m scram.Mechanism) (scram.Credential, bool) {
	credential, ok := c.get(user).ByMechanism[m]
	return credential, ok
}

func (c *Cache) get(user string) Credentials {
	value, _ := c.byUser.Load(user)
	credentials, _ := value.(Credentials)
	return credentials
}

func (c *Cache) names() (names []string) {
	for user := range c.byUser.Range {
		names = append(names, user.(string))
	}
	slices.Sort(names)
	return names
}

// Admin serves DescribeUserScramCredentials and AlterUserScramCredentials.
type Admin struct {
	Cache *Cache
	// Store has the settings of each user, by name.
	Store config.Store[string]
	// Timeout bounds each request.
	Timeout time.Duration
	Logger  *slog.Logger
}

// AddFirst stores a credential if the cluster has none at all. Brokers that
// authenticate to each other with SCRAM could otherwise never be asked to store one.
func (admin *Admin) AddFirst(ctx context.Context, user string, m scram.Mechanism, password string) error {
	if slices.ContainsFunc(admin.Cache.names(), func(name string) bool { return len(admin.Cache.get(name).ByMechanism) > 0 }) {
		return nil
	}
	credential, err := m.FromPassword(password)
	if err != nil {
		return err
	}
	if err := admin.store(ctx, user, change{m: credential.Encode()}); err != nil {
		return err
	}
	return admin.Store.Refresh(ctx, user)
}
