package server

import (
	"context"
	"fmt"

	"github.com/klamm-mq/klamm/internal/config/dynconfig"
	"github.com/klamm-mq/klamm/internal/security/acl"
	"github.com/klamm-mq/klamm/internal/security/quota"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// followQuotas keeps the quotas up to date.
func (s *Server) followQuotas() []dynconfig.Subscriber {
	static := s.settings.Broker()
	s.quotas = quota.New(quota.Options{
		Window:  static.QuotaWindow,
		Windows: static.QuotaWindows,
		Session: s.member.Session,
		Reread:  func(ctx context.Context, paths ...string) error { return s.configs.Reread(ctx, paths...) },
		Logger:  s.log,
	})
	return each(quota.Roots(), func(root string) dynconfig.Subscriber { return dynconfig.Subscriber{Root: root, Apply: s.quotas.Apply} })
}

// loadACLs comes before the listeners, so that no request meets an empty table.
func (s *Server) loadACLs(ctx context.Context) error {
	static := s.settings.Broker()
	if !static.AuthorizerEnabled {
		return nil
	}
	s.acls = acl.New(acl.Options{SuperUsers: static.SuperUsers, AllowUnlisted: static.AllowIfNoACL, Session: s.member.Session, Logger: s.log})
	if err := s.member.WhileAnswering(ctx, s.acls.Load); err != nil {
		return fmt.Errorf("reading the cluster's ACLs: %w", err)
	}
	return nil
}

func (s *Server) followACLs(ctx context.Context, session znode.Session) {
	if s.acls != nil {
		s.acls.Run(ctx, session)
	}
}
