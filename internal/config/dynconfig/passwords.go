package dynconfig

import (
	"context"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/config"
)

// encodePasswords returns a broker's alteration with its passwords encrypted.
func (a alteration) encodePasswords(live *config.Live) (alteration, error) {
	a.edits = slices.Clone(a.edits)
	for i, e := range a.edits {
		if e.op == opSet {
			value, err := live.EncodePassword(e.name, *e.value)
			if err != nil {
				return a, err
			}
			a.edits[i].value = &value
		}
	}
	return a, nil
}

// ReencodePasswords moves this broker's stored passwords from
// password.encoder.old.secret to password.encoder.secret, so that the old secret
// can be removed.
func (s *Service) ReencodePasswords(ctx context.Context) error {
	broker, changed := Entity{Scope: config.ScopeBroker}, false
	err := s.Store.Update(ctx, broker, func(stored map[string]string, _ error) (_ map[string]string, err error) {
		old := s.Live.PasswordsUnderOldSecret(stored)
		if len(old) == 0 {
			return nil, nil
		}
		for name, password := range old {
			if stored[name], err = s.Live.EncodePassword(name, password); err != nil {
				return nil, err
			}
		}
		changed = true
		return stored, nil
	})
	if err == nil && changed {
		err = s.Store.Refresh(ctx, broker)
	}
	if err != nil {
		return fmt.Errorf("encrypting the stored passwords with the new password.encoder.secret: %w", err)
	}
	return nil
}
