package dynconfig

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/zk/znode"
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
	resp := kmsg.NewPtrAlterConfigsResponse()
	resp.Version = req.Version
	for i, err := range s.alterAll(ctx, alterations, req.ValidateOnly) {
		result := kmsg.NewAlterConfigsResponseResource()
		result.ResourceType, result.ResourceName = alterations[i].kind, alterations[i].name
		result.ErrorCode, result.ErrorMessage = apierr.Code(err), apierr.Message(err)
		resp.Resources = append(resp.Resources, result)
	}
	return resp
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
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	resp.Version = req.Version
	for i, err := range s.alterAll(ctx, alterations, req.ValidateOnly) {
		result := kmsg.NewIncrementalAlterConfigsResponseResource()
		result.ResourceType, result.ResourceName = alterations[i].kind, alterations[i].name
		result.ErrorCode, result.ErrorMessage = apierr.Code(err), apierr.Message(err)
		resp.Resources = append(resp.Resources, result)
	}
	return resp
}

// alterAll returns the outcome of each alteration. Those that succeed are in
// force on this broker when it returns.
func (s *Service) alterAll(ctx context.Context, alterations []alteration, validateOnly bool) []error {
	ctx, cancel := context.WithTimeout(ctx, s.opts.Live.Broker().RequestTimeout)
	defer cancel()

	mentions := make(map[resource]int, len(alterations))
	for _, a := range alterations {
		mentions[a.resource]++
	}
	errs := make([]error, len(alterations))
	written := make([]string, len(alterations))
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

	var paths []string
	for _, path := range written {
		if path != "" {
			paths = append(paths, path)
		}
	}
	if err := s.refresh(ctx, paths); err != nil {
		s.opts.Logger.Warn("stored settings will take effect when the store answers again", "error", err)
	}
	return errs
}

// alter returns the path that it wrote, if any.
func (s *Service) alter(ctx context.Context, a alteration, validateOnly bool) (written string, err error) {
	if err := a.check(); err != nil {
		return "", err
	}
	if a.kind == kmsg.ConfigResourceTypeBrokerLogger && !a.replace {
		return "", s.alterLogger(a, validateOnly)
	}
	if a.kind == kmsg.ConfigResourceTypeTopic && a.name == "" {
		return "", apierr.New(kerr.InvalidRequest, "the topic's name is empty; the defaults for topics are broker settings")
	}
	t, err := s.locate(a.resource)
	if err == nil && t.scope == config.ScopeBroker {
		a, err = a.encodePasswords(s.opts.Live)
	}
	if err != nil {
		return "", err
	}

	session := s.opts.Session()
	for ctx.Err() == nil {
		ops, err := s.plan(ctx, session, t, a)
		if err != nil || validateOnly {
			return "", storeError(t, err)
		}
		_, err = session.Multi(ctx, ops...)
		if err == nil {
			s.opts.Logger.Info("stored settings", "path", t.path, "names", a.names())
			return t.path, nil
		}
		if !znode.ShouldRetry(err) && !errors.Is(err, znode.ErrBadVersion) {
			return "", storeError(t, err)
		}
	}
	return "", storeError(t, ctx.Err())
}

// plan returns a write that succeeds only if what it read still holds.
func (s *Service) plan(ctx context.Context, session znode.Session, t target, a alteration) ([]znode.Op, error) {
	if err := session.Sync(ctx); err != nil {
		return nil, err
	}
	var ops []znode.Op
	if t.scope == config.ScopeTopic {
		// Settings written after a topic's deletion would never be removed.
		assignment, err := znode.Lookup(ctx, session, znode.TopicPath(t.topic))
		if err != nil {
			return nil, err
		}
		if !assignment.Exists {
			return nil, unknownTopic(t.topic)
		}
		ops = append(ops, znode.Check(assignment.Path, assignment.Stat.Version))
	}

	node, err := znode.Lookup(ctx, session, t.path)
	if err != nil {
		return nil, err
	}
	before, err := znode.DecodeConfig(node.Data)
	if err != nil && !a.replace {
		return nil, apierr.New(kerr.InvalidConfig, "znode %s must be corrected, or replaced whole with AlterConfigs: %w", t.path, err)
	}
	after, err := a.apply(t.scope, before)
	if err != nil {
		return nil, err
	}
	if err := s.opts.Live.CheckChange(t.scope, before, after); err != nil {
		return nil, err
	}

	write := znode.Create(t.path, znode.EncodeConfig(after))
	if node.Exists {
		write = znode.Set(t.path, write.Data, node.Stat.Version)
	}
	return append(ops, write, znode.NotifyConfigChange(t.path)), nil
}

// storeError gives a failure of the store an error code.
func storeError(t target, err error) error {
	switch {
	case errors.Is(err, znode.ErrTooLarge):
		return apierr.New(kerr.InvalidRequest, "the settings for %s are %w", t.path, znode.ErrTooLarge)
	case errors.Is(err, znode.ErrSessionEnded), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return apierr.New(kerr.RequestTimedOut, "the change to %s was not confirmed: %w", t.path, err)
	default:
		return err
	}
}
