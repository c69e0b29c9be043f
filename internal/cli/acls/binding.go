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
	typ     kmsg.ACLResourceType
	name    string
	pattern kmsg.ACLResourcePatternType
}

type entry struct {
	principal, host string
	operation       kmsg.ACLOperation
	permission      kmsg.ACLPermissionType
}

// A binding is an ACL: an access control entry on a resource pattern. It also serves
// as a filter, in which an empty string matches anything.
type binding struct {
	resource
	entry
}

var (
	anyResource = resource{typ: kmsg.ACLResourceTypeAny, pattern: kmsg.ACLResourcePatternTypeAny}
	anyEntry    = entry{operation: kmsg.ACLOperationAny, permission: kmsg.ACLPermissionTypeAny}
)

func (r resource) String() string {
	return fmt.Sprintf("ResourcePattern(resourceType=%s, name=%s, patternType=%s)", r.typ, clientcmd.Printable(r.name), r.pattern)
}

func entryLines(entries []entry) string {
	lines := make([]string, len(entries))
	for i, r := range entries {
		lines[i] = fmt.Sprintf("\t(principal=%s, host=%s, operation=%s, permissionType=%s)", clientcmd.Printable(r.principal), clientcmd.Printable(r.host), r.operation, r.permission)
	}
	return strings.Join(lines, "\n")
}

func sorted(bindings []binding) []binding {
	return slices.Compact(slices.SortedFunc(slices.Values(bindings), func(a, b binding) int {
		return cmp.Or(cmp.Compare(a.typ, b.typ), cmp.Compare(a.name, b.name), cmp.Compare(a.pattern, b.pattern),
			cmp.Compare(a.principal, b.principal), cmp.Compare(a.host, b.host), cmp.Compare(a.operation, b.operation), cmp.Compare(a.permission, b.permission))
	}))
}

func printBindings(out *clientcmd.Output, heading string, bindings []binding) {
	bindings = sorted(bindings)
	var entries []entry
	for i, b := range bindings {
		entries = append(entries, b.entry)
		if i+1 == len(bindings) || bindings[i+1].resource != b.resource {
			out.Printf("%s for resource `%s`: \n %s \n\n", heading, b.resource, entryLines(entries))
			entries = nil
		}
	}
}

type bindingJSON struct {
	ResourceType string `json:"resource_type"`
	Name         string `json:"name"`
	PatternType  string `json:"pattern_type"`
	Principal    string `json:"principal"`
	Host         string `json:"host"`
	Operation    string `json:"operation"`
	Permission   string `json:"permission"`
}

func toJSON(key string, bindings []binding) map[string][]bindingJSON {
	rows := []bindingJSON{}
	for _, b := range sorted(bindings) {
		rows = append(rows, bindingJSON{b.typ.String(), b.name, b.pattern.String(), b.principal, b.host, b.operation.String(), b.permission.String()})
	}
	return map[string][]bindingJSON{key: rows}
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func describeACLs(ctx context.Context, broker kmsg.Requestor, filter binding) ([]binding, error) {
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourceName, req.ResourcePatternType = filter.typ, nilIfEmpty(filter.name), filter.pattern
	req.Principal, req.Host, req.Operation, req.PermissionType = nilIfEmpty(filter.principal), nilIfEmpty(filter.host), filter.operation, filter.permission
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
		c.ResourceType, c.ResourceName, c.ResourcePatternType = b.typ, b.name, b.pattern
		c.Principal, c.Host, c.Operation, c.PermissionType = b.principal, b.host, b.operation, b.permission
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
		f.ResourceType, f.ResourceName, f.ResourcePatternType = b.typ, nilIfEmpty(b.name), b.pattern
		f.Principal, f.Host, f.Operation, f.PermissionType = nilIfEmpty(b.principal), nilIfEmpty(b.host), b.operation, b.permission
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
