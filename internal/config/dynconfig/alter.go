package dynconfig

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// concurrentWrites lets ZooKeeper share its fsyncs among the resources of one
// request, as when a reassignment throttles many topics.
const concurrentWrites = 32

// AlterConfigs replaces all the settings of each resource.
func (s *Service) AlterConfigs(ctx context.Context, req *kmsg.AlterConfigsRequest) *kmsg.AlterConfigsResponse {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true}
		for _, c := range r.Configs {
			alterations[i].edits = append(alterations[i].edits, edit{c.Name, opSet, c.Value})
		}
	}
	return &kmsg.AlterConfigsResponse{Version: req.Version, Resources: s.alterAll(ctx, alterations, req.ValidateOnly)}
}

// IncrementalAlterConfigs changes only the settings named.
func (s *Service) IncrementalAlterConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i].resource = resource{r.ResourceType, r.ResourceName}
		for _, c := range r.Configs {
			alterations[i].edits = append(alterations[i].edits, edit{c.Name, c.Op, c.Value})
		}
	}
	resp := &kmsg.IncrementalAlterConfigsResponse{Version: req.Version}
	for _, result := range s.alterAll(ctx, alterations, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(result))
	}
	return resp
}

// alterAll returns the outcome of each alteration. Those that succeed are in
// force on this broker when it returns.
func (s *Service) alterAll(ctx context.Context, alterations []alteration, validateOnly bool) (results []kmsg.AlterConfigsResponseResource) {
	ctx, cancel := context.WithTimeout(ctx, s.Live.Broker().RequestTimeout)
	defer cancel()

	mentions := make(map[resource]int, len(alterations))
	for _, a := range alterations {
		mentions[a.resource]++
	}
	errs := make([]error, len(alterations))
	written := make([][]Entity, len(alterations))
	var writers errgroup.Group
	writers.SetLimit(concurrentWrites)
	for i, a := range alterations {
		if mentions[a.resource] > 1 {
			errs[i] = apierr.New(kerr.InvalidRequest, "resource %q is named more than once", a.name)
			continue
		}
		writers.Go(func() error {
			written[i], errs[i] = s.alter(ctx, a, validateOnly)
			return nil
		})
	}
	_ = writers.Wait() // the outcomes are in errs

	if err := s.Store.Refresh(ctx, slices.Concat(written...)...); err != nil {
		s.Logger.Warn("stored settings will take effect when the store answers again", "error", err)
	}
	for i, a := range alterations {
		results = append(results, kmsg.AlterConfigsResponseResource{ResourceType: a.kind, ResourceName: a.name, ErrorCode: apierr.Code(errs[i]), ErrorMessage: apierr.Message(errs[i])})
	}
	return results
}

// alter returns the entity whose settings it wrote, if any.
func (s *Service) alter(ctx context.Context, a alteration, validateOnly bool) (written []Entity, err error) {
	if err := a.check(); err != nil {
		return nil, err
	}
	if a.kind == kmsg.ConfigResourceTypeBrokerLogger && !a.replace {
		return nil, s.alterLogger(a, validateOnly)
	}
	if a.kind == kmsg.ConfigResourceTypeTopic && a.name == "" {
		return nil, apierr.New(kerr.InvalidRequest, "the topic's name is empty; the defaults for topics are broker settings")
	}
	e, err := s.locate(a.resource)
	if err == nil && e.Scope == config.ScopeBroker {
		a, err = a.encodePasswords(s.Live)
	}
	if err != nil {
		return nil, err
	}
	err = s.Store.Update(ctx, e, func(before map[string]string, unreadable error) (map[string]string, error) {
		if unreadable != nil && !a.replace {
			return nil, apierr.New(kerr.InvalidConfig, "%w; AlterConfigs can replace the settings whole", unreadable)
		}
		after, err := a.apply(e.Scope, before)
		if err == nil {
			err = s.Live.CheckChange(e.Scope, before, after)
		}
		if err != nil || validateOnly {
			return nil, err
		}
		return after, nil
	})
	if err != nil || validateOnly {
		return nil, err
	}
	s.Logger.Info("stored settings", "resource_type", a.kind, "resource", a.name, "names", a.names())
	return []Entity{e}, nil
}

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
