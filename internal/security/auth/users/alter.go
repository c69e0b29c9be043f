package users

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
	"github.com/klamm-mq/klamm/internal/zk/znode"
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
	case a.user == "" || znode.ValidatePath(znode.UserConfigPath(a.user)) != nil:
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
func (d *Directory) Alter(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	ctx, cancel := context.WithTimeout(ctx, d.opts.Timeout)
	defer cancel()
	var written []string
	resp := answer(req, func(a *alteration) error {
		if err := cmp.Or(a.invalid, a.repeated); err != nil {
			return err
		}
		written = append(written, znode.UserConfigPath(a.user))
		return unanswered(d.store(ctx, a.user, a.change))
	})
	if err := d.opts.Reread(ctx, written...); err != nil {
		d.opts.Logger.Warn("stored credentials will take effect when the store answers again", "error", err)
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

// store tries until its write meets no other, such as one of the user's quotas.
func (d *Directory) store(ctx context.Context, user string, c change) error {
	session, path := d.opts.Session(), znode.UserConfigPath(user)
	for maybeDone := false; ctx.Err() == nil; {
		write, err := plan(ctx, session, path, c)
		if maybeDone && errors.Is(err, kerr.ResourceNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err = session.Multi(ctx, write, znode.NotifyConfigChange(path)); err == nil {
			d.opts.Logger.Info("changed SCRAM credentials", "user", user)
			return nil
		}
		if !znode.ShouldRetry(err) && !errors.Is(err, znode.ErrBadVersion) && !errors.Is(err, znode.ErrNotEmpty) {
			return err
		}
		maybeDone = maybeDone || errors.Is(err, znode.ErrUnknownOutcome)
	}
	return ctx.Err()
}

// plan returns a write that succeeds only if what it read still holds.
func plan(ctx context.Context, session znode.Session, path string, c change) (znode.Op, error) {
	if err := session.Sync(ctx); err != nil {
		return znode.Op{}, err
	}
	node, err := znode.Lookup(ctx, session, path)
	if err != nil {
		return znode.Op{}, err
	}
	values, err := znode.DecodeConfig(node.Data)
	if err != nil {
		return znode.Op{}, fmt.Errorf("znode %s must be corrected first: %w", path, err)
	}
	for m, credential := range c {
		if _, present := values[m.String()]; !present && credential == "" {
			return znode.Op{}, apierr.New(kerr.ResourceNotFound, "the user has no %s credential to delete", m)
		}
		if values[m.String()] = credential; credential == "" {
			delete(values, m.String())
		}
	}
	if !node.Exists {
		return znode.Create(path, znode.EncodeConfig(values)), nil
	}
	if len(values) == 0 {
		if children, err := session.Children(ctx, path); err == nil && len(children) == 0 {
			return znode.Delete(path, node.Stat.Version), nil
		}
	}
	return znode.Set(path, znode.EncodeConfig(values), node.Stat.Version), nil
}

// unanswered gives the store's silence an error code.
func unanswered(err error) error {
	if errors.Is(err, znode.ErrSessionEnded) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return apierr.New(kerr.RequestTimedOut, "the store did not answer: %w", err)
	}
	return err
}
