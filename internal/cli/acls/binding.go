package acls

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

type resource struct {
	Type    kmsg.ACLResourceType        `json:"resource_type"`
	Name    string                      `json:"name"`
	Pattern kmsg.ACLResourcePatternType `json:"pattern_type"`
}

type entry struct {
	Principal  string                 `json:"principal"`
	Host       string                 `json:"host"`
	Operation  kmsg.ACLOperation      `json:"operation"`
	Permission kmsg.ACLPermissionType `json:"permission"`
}

// A binding is an ACL: an access control entry on a resource pattern. It also serves
// as a filter, in which an empty string matches anything.
type binding struct {
	resource
	entry
}

var (
	anyResource = resource{Type: kmsg.ACLResourceTypeAny, Pattern: kmsg.ACLResourcePatternTypeAny}
	anyEntry    = entry{Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny}
)

func (r resource) String() string {
	return fmt.Sprintf("ResourcePattern(resourceType=%s, name=%s, patternType=%s)", r.Type, clientcmd.Printable(r.Name), r.Pattern)
}

func sorted(bindings []binding) []binding {
	return slices.Compact(slices.SortedFunc(slices.Values(bindings), func(a, b binding) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern),
			cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
	}))
}

func entryLines(bindings []binding) string {
	lines := make([]string, len(bindings))
	for i, b := range bindings {
		lines[i] = fmt.Sprintf("\t(principal=%s, host=%s, operation=%s, permissionType=%s)", clientcmd.Printable(b.Principal), clientcmd.Printable(b.Host), b.Operation, b.Permission)
	}
	return strings.Join(lines, "\n")
}

func printBindings(out *clientcmd.Output, heading string, bindings []binding) {
	bindings = sorted(bindings)
	first := 0 // of the current resource
	for i, b := range bindings {
		if i+1 == len(bindings) || bindings[i+1].resource != b.resource {
			out.Printf("%s for resource `%s`: \n %s \n\n", heading, b.resource, entryLines(bindings[first:i+1]))
			first = i + 1
		}
	}
}

func toJSON(key string, bindings []binding) map[string][]binding {
	return map[string][]binding{key: clientcmd.NonNil(sorted(bindings))}
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func describeACLs(ctx context.Context, broker kmsg.Requestor, filter binding) ([]binding, error) {
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourceName, req.ResourcePatternType = filter.Type, nilIfEmpty(filter.Name), filter.Pattern
	req.Principal, req.Host, req.Operation, req.PermissionType = nilIfEmpty(filter.Principal), nilIfEmpty(filter.Host), filter.Operation, filter.Permission
	resp, err := req.RequestWith(ctx, broker)
	if err == nil {
		err = clientcmd.ResponseError(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the ACLs: %w", err)
	}
	var found []binding
	for _, r := range resp.Resources {
		for _, acl := range r.ACLs {
			found = append(found, binding{resource{r.ResourceType, r.ResourceName, r.ResourcePatternType}, entry{acl.Principal, acl.Host, acl.Operation, acl.PermissionType}})
		}
	}
	return found, nil
}

func createACLs(ctx context.Context, broker kmsg.Requestor, bindings []binding) error {
	req := kmsg.NewPtrCreateACLsRequest()
	for _, b := range bindings {
		c := kmsg.NewCreateACLsRequestCreation()
		c.ResourceType, c.ResourceName, c.ResourcePatternType = b.Type, b.Name, b.Pattern
		c.Principal, c.Host, c.Operation, c.PermissionType = b.Principal, b.Host, b.Operation, b.Permission
		req.Creations = append(req.Creations, c)
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return fmt.Errorf("cannot add the ACLs: %w", err)
	}
	failed := 0
	for _, r := range resp.Results {
		if r.ErrorCode != 0 {
			failed, err = failed+1, cmp.Or(err, clientcmd.ResponseError(r.ErrorCode, r.ErrorMessage))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot add %d of %d ACL%s: %w", failed, len(bindings), clientcmd.Plural(bindings), err)
	}
	return nil
}

func deleteACLs(ctx context.Context, broker kmsg.Requestor, filters []binding) ([]binding, error) {
	req := kmsg.NewPtrDeleteACLsRequest()
	for _, b := range filters {
		f := kmsg.NewDeleteACLsRequestFilter()
		f.ResourceType, f.ResourceName, f.ResourcePatternType = b.Type, nilIfEmpty(b.Name), b.Pattern
		f.Principal, f.Host, f.Operation, f.PermissionType = nilIfEmpty(b.Principal), nilIfEmpty(b.Host), b.Operation, b.Permission
		req.Filters = append(req.Filters, f)
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return nil, fmt.Errorf("cannot remove the ACLs: %w", err)
	}
	var removed []binding
	for _, r := range resp.Results {
		err = cmp.Or(err, clientcmd.ResponseError(r.ErrorCode, r.ErrorMessage))
		for _, m := range r.MatchingACLs {
			if err = cmp.Or(err, clientcmd.ResponseError(m.ErrorCode, m.ErrorMessage)); m.ErrorCode == 0 {
				removed = append(removed, binding{resource{m.ResourceType, m.ResourceName, m.ResourcePatternType}, entry{m.Principal, m.Host, m.Operation, m.PermissionType}})
			}
		}
	}
	if err != nil {
		return removed, fmt.Errorf("cannot remove the ACLs: %w", err)
	}
	return removed, nil
}
