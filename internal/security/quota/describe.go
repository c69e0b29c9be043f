package quota

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// DescribeClientQuotas lists the stored quotas, enforced or not.
func (q *Quotas) DescribeClientQuotas(req *kmsg.DescribeClientQuotasRequest) *kmsg.DescribeClientQuotasResponse {
	resp := kmsg.NewPtrDescribeClientQuotasResponse()
	if err := checkFilter(req.Components); err != nil {
		resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err)
		return resp
	}
	found := make(map[entity]map[string]float64)
	var order []entity
	for key, values := range q.stored.Range {
		if e := key.(entity); e.matches(req) {
			found[e], order = values.(map[string]float64), append(order, e)
		}
	}
	slices.SortFunc(order, func(a, b entity) int { return strings.Compare(a.path(), b.path()) })

	// Null would mean that the request failed.
	resp.Entries = make([]kmsg.DescribeClientQuotasResponseEntry, len(order))
	for i, e := range order {
		resp.Entries[i].Entity = e.describe()
		for _, key := range allKeys {
			if value, set := found[e][key]; set {
				resp.Entries[i].Values = append(resp.Entries[i].Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: value})
			}
		}
	}
	return resp
}

func checkFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	var named entity
	for _, c := range components {
		switch p := named.part(c.EntityType); {
		case c.EntityType == "":
			return apierr.New(kerr.InvalidRequest, "a component of the filter has no entity type")
		case p == nil:
			return apierr.New(kerr.UnsupportedVersion, "%w", errNoSuchType(c.EntityType))
		case p.scope != absent:
			return apierr.New(kerr.InvalidRequest, "the filter has more than one component of type %s", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return apierr.New(kerr.InvalidRequest, "there is no match type %d", c.MatchType)
		case c.MatchType == kmsg.QuotasMatchTypeExact && c.Match == nil:
			return apierr.New(kerr.InvalidRequest, "an exact match of %s needs a name", c.EntityType)
		default:
			p.scope = byName
		}
	}
	return named.checkCombination()
}

func errNoSuchType(partType string) error {
	return apierr.New(kerr.InvalidRequest, "quotas are for a user, a client-id or an ip, not for %q", partType)
}

func (e entity) checkCombination() error {
	if e.ip.scope != absent && (e.user.scope != absent || e.client.scope != absent) {
		return apierr.New(kerr.InvalidRequest, "an ip cannot be combined with a user or a client-id")
	}
	return nil
}

func (e entity) matches(req *kmsg.DescribeClientQuotasRequest) bool {
	for _, c := range req.Components {
		switch p := e.part(c.EntityType); {
		case p.scope == absent,
			c.MatchType == kmsg.QuotasMatchTypeDefault && p.scope != byDefault,
			c.MatchType == kmsg.QuotasMatchTypeExact && *p != part{byName, *c.Match}:
			return false
		}
	}
	return !req.Strict || len(e.describe()) == len(req.Components)
}

func (e entity) describe() (parts []kmsg.DescribeClientQuotasResponseEntryEntity) {
	for _, partType := range partTypes {
		switch p := *e.part(partType); p.scope {
		case byName:
			parts = append(parts, kmsg.DescribeClientQuotasResponseEntryEntity{Type: partType, Name: &p.name})
		case byDefault:
			parts = append(parts, kmsg.DescribeClientQuotasResponseEntryEntity{Type: partType})
		case absent:
		}
	}
	return parts
}
