package dynconfig

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/zk/znode"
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

// Reseal moves this broker's stored passwords from password.encoder.old.secret
// to password.encoder.secret, so that the old one can be forgotten.
func (s *Service) Reseal(ctx context.Context) error {
	node, err := znode.Lookup(ctx, s.opts.Session(), znode.BrokerConfigPath(s.opts.BrokerID))
	if err != nil {
		return err
	}
	stored, _ := znode.DecodeConfig(node.Data) // LoadAll has reported a failure
	a := alteration{resource: resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(s.opts.BrokerID))}}
	for name, password := range s.opts.Live.PasswordsUnderOldSecret(stored) {
		a.edits = append(a.edits, edit{name, opSet, &password})
	}
	if a.edits == nil {
		return nil
	}
	if err := s.alterAll(ctx, []alteration{a}, false)[0]; err != nil {
		return fmt.Errorf("encrypting the stored passwords with the new password.encoder.secret: %w", err)
	}
	return nil
}
