package users

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
)

// change has a user's new credentials, encoded. An empty one is to be deleted.
type change map[scram.Mechanism]string

// alteration is all that a request asks for one user, which happens whole or
// not at all.
type alteration struct {
	user   string
	change change
	// Being invalid is reported ahead of being repeated.
	invalid, repeated error
}

func (a *alteration) add(m scram.Mechanism, credential string) {
	_, repeated := a.change[m]
	switch {
	case a.user == "" || a.user == "." || a.user == "..":
		a.invalid = apierr.New(kerr.UnacceptableCredential, "%q cannot be a user's name", a.user)
	case !slices.Contains(scram.Mechanisms(), m):
		a.invalid = apierr.New(kerr.UnsupportedSaslMechanism, "there is no SCRAM mechanism number %d", m)
	case repeated:
		a.repeated = apierr.New(kerr.DuplicateResource, "the %s credential of %q is named more than once", m, a.user)
	}
	a.change[m] = credential
}

// alterationsOf gathers a request by user, in the order of their first mention.
func alterationsOf(req *kmsg.AlterUserSCRAMCredentialsRequest) []*alteration {
	var all []*alteration
	byUser := map[string]*alteration{}
	of := func(user string) *alteration {
		if byUser[user] == nil {
			byUser[user] = &alteration{user: user, change: change{}}
			all = append(all, byUser[user])
		}
		return byUser[user]
	}
	for _, deletion := range req.Deletions {
		of(deletion.Name).add(scram.Mechanism(deletion.Mechanism), "")
	}
	for _, u := range req.Upsertions {
		a, m := of(u.Name), scram.Mechanism(u.Mechanism)
		if u.Iterations < scram.MinIterations || u.Iterations > scram.MaxIterations {
			a.invalid = apierr.New(kerr.UnacceptableCredential, "the iterations are %d, and must be from %d to %d", u.Iterations, scram.MinIterations, scram.MaxIterations)
		} else if len(u.SaltedPassword) == 0 {
			a.invalid = apierr.New(kerr.UnacceptableCredential, "the salted password is empty")
		}
		a.add(m, m.FromSaltedPassword(u.SaltedPassword, u.Salt, u.Iterations).Encode())
	}
	return all
}

// Alter stores and deletes credentials. The changes are in force on this
// broker when it returns.
func (admin *Admin) Alter(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	ctx, cancel := context.WithTimeout(ctx, admin.Timeout)
	defer cancel()
	var written []string
	resp := answer(req, func(a *alteration) error {
		if err := cmp.Or(a.invalid, a.repeated); err != nil {
			return err
		}
		written = append(written, a.user)
		return admin.store(ctx, a.user, a.change)
	})
	if err := admin.Store.Refresh(ctx, written...); err != nil {
		admin.Logger.Warn("stored credentials will take effect when the store answers again", "error", err)
	}
	return resp
}

// Refuse answers a request with the same error for every user.
func Refuse(req *kmsg.AlterUserSCRAMCredentialsRequest, err error) *kmsg.AlterUserSCRAMCredentialsResponse {
	return answer(req, func(*alteration) error { return err })
}

func answer(req *kmsg.AlterUserSCRAMCredentialsRequest, outcome func(*alteration) error) *kmsg.AlterUserSCRAMCredentialsResponse {
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	resp.Version = req.Version
	for _, a := range alterationsOf(req) {
		result, err := kmsg.NewAlterUserSCRAMCredentialsResponseResult(), outcome(a)
		result.User, result.ErrorCode, result.ErrorMessage = a.user, apierr.Code(err), apierr.Message(err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

// store keeps the user's other settings, such as quotas.
func (admin *Admin) store(ctx context.Context, user string, c change) error {
	attempted := false
	err := admin.Store.Update(ctx, user, func(stored map[string]string, unreadable error) (map[string]string, error) {
		if unreadable != nil {
			return nil, unreadable
		}
		for m, credential := range c {
			// After an attempt, it may be our own write that has deleted it.
			if _, present := stored[m.String()]; !present && credential == "" && !attempted {
				return nil, apierr.New(kerr.ResourceNotFound, "the user has no %s credential to delete", m)
			}
			if stored[m.String()] = credential; credential == "" {
				delete(stored, m.String())
			}
		}
		attempted = true
		return stored, nil
	})
	if err == nil {
		admin.Logger.Info("changed SCRAM credentials", "user", user)
	}
	return err
}
