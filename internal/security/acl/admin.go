package acl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// writeTimeout bounds the wait for the store over one request.
const writeTimeout = time.Minute

// Store is where a cluster keeps its ACLs.
type Store interface {
	// Update stores what edit makes of a pattern's entries. It calls edit again
	// if another writer came first, or the outcome of a write is unknown.
	Update(ctx context.Context, p Pattern, edit func([]Entry) []Entry) error
	// Refresh puts in force on this broker every completed change. If it fails,
	// they take effect when the store answers again.
	Refresh(ctx context.Context) error
}

var errDisabled = apierr.New(kerr.SecurityDisabled, "this broker has no ACLs, since authorizer.class.name is not set")

// check turns what is wrong with an item of a request into its refusal.
func (a *Authorizer) check(invalid error) error {
	switch {
	case a == nil:
		return errDisabled
	case invalid != nil:
		return apierr.New(kerr.InvalidRequest, "%w", invalid)
	}
	return nil
}

// DescribeACLs answers with the ACLs that are in force on this broker.
func (a *Authorizer) DescribeACLs(req *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	resp := kmsg.NewPtrDescribeACLsResponse()
	f := filter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	if err := a.check(f.validate()); err != nil {
		resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err)
		return resp
	}
	t := a.table.Load()
	for _, p := range t.matching(f) {
		found := kmsg.DescribeACLsResponseResource{ResourceType: p.Resource, ResourceName: p.Name, ResourcePatternType: p.Type}
		for _, e := range t.lists[p].Entries {
			if f.matchesEntry(e) {
				found.ACLs = append(found.ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.Permission})
			}
		}
		if len(found.ACLs) > 0 {
			resp.Resources = append(resp.Resources, found)
		}
	}
	return resp
}

// CreateACLs answers when the ACLs are stored, and in force on this broker.
func (a *Authorizer) CreateACLs(ctx context.Context, store Store, req *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	errs, entries := make([]error, len(req.Creations)), make([]Entry, len(req.Creations))
	wanted := make(map[Pattern][]int)
	for i, c := range req.Creations {
		p := Pattern{c.ResourceType, c.ResourcePatternType, c.ResourceName}
		entries[i] = Entry{c.Principal, c.Host, c.Operation, c.PermissionType}
		invalid := cmp.Or(p.Validate(), entries[i].Validate())
		if p.Resource == kmsg.ACLResourceTypeCluster && p.Name != ClusterName {
			invalid = fmt.Errorf("the cluster's resource name is %s, not %q", ClusterName, p.Name)
		}
		if errs[i] = a.check(invalid); errs[i] == nil {
			wanted[p] = append(wanted[p], i)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for p, indexes := range wanted {
		err := store.Update(ctx, p, func(stored []Entry) []Entry {
			for _, i := range indexes {
				stored = append(stored, entries[i])
			}
			return distinct(stored)
		})
		for _, i := range indexes {
			errs[i] = err
		}
	}
	if len(wanted) > 0 {
		_ = store.Refresh(ctx)
	}

	resp := kmsg.NewPtrCreateACLsResponse()
	for _, err := range errs {
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
	}
	return resp
}

// DeleteACLs reports each ACL that it removes under the first filter to match it.
func (a *Authorizer) DeleteACLs(ctx context.Context, store Store, req *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	resp := kmsg.NewPtrDeleteACLsResponse()
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	// An invalid filter stays the zero value, which matches nothing.
	filters := make([]filter, len(req.Filters))
	for i, f := range req.Filters {
		err := a.check(filter(f).validate())
		if resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = apierr.Code(err), apierr.Message(err); err == nil {
			filters[i] = filter(f)
		}
	}
	if a == nil {
		return resp
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// An ACL that was created through another broker just now must be found.
	_ = store.Refresh(ctx)
	for _, p := range a.table.Load().matching(filters...) {
		a.deleteIn(ctx, store, p, filters, resp.Results)
	}
	_ = store.Refresh(ctx)
	return resp
}

func (a *Authorizer) deleteIn(ctx context.Context, store Store, p Pattern, filters []filter, results []kmsg.DeleteACLsResponseResult) {
	firstMatch := func(e Entry) int {
		return slices.IndexFunc(filters, func(f filter) bool { return f.matchesPattern(p) && f.matchesEntry(e) })
	}
	matched := func(e Entry) bool { return firstMatch(e) >= 0 }
	if l := a.table.Load().lists[p]; l == nil || !slices.ContainsFunc(l.Entries, matched) {
		return
	}
	var seen []Entry
	err := store.Update(ctx, p, func(stored []Entry) []Entry {
		seen = append(seen, stored...)
		return slices.DeleteFunc(stored, matched)
	})
	if l := a.table.Load().lists[p]; err != nil && l != nil {
		seen = append(seen, l.Entries...) // the error must be reported under some ACL
	}
	for _, e := range distinct(seen) {
		if i := firstMatch(e); i >= 0 {
			results[i].MatchingACLs = append(results[i].MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
				ResourceType: p.Resource, ResourceName: p.Name, ResourcePatternType: p.Type,
				Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.Permission,
			})
		}
	}
}

func distinct(entries []Entry) []Entry {
	seen := make(map[Entry]bool, len(entries))
	return slices.DeleteFunc(entries, func(e Entry) bool {
		again := seen[e]
		seen[e] = true
		return again
	})
}
