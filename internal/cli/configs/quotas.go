package configs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/sys/spelling"
)

// quotaType is the entity type's name in the quota APIs.
func (typ entityType) quotaType() string {
	if typ == clientEntity {
		return "client-id"
	}
	return string(typ)
}

func (typ entityType) quotaKeys() []string {
	if typ == ipEntity {
		return []string{"connection_creation_rate"}
	}
	return []string{"producer_byte_rate", "consumer_byte_rate", "request_percentage", "controller_mutation_rate"}
}

// hasCredentials reports whether the entity is one or all users, with no client.
func (t *tool) hasCredentials() bool {
	return len(t.entities) == 1 && t.entities[0].typ == userEntity && !t.entities[0].isDefault()
}

type quota struct {
	// Entity maps types to names, of which null is the default.
	Entity map[string]*string `json:"entity"`
	Values map[string]float64 `json:"values"`
}

func (q quota) entityName() string {
	var parts []string
	for _, part := range [][2]string{{"user", "user-principal"}, {"client-id", "client-id"}, {"ip", "ip"}} {
		if name, ok := q.Entity[part[0]]; ok && name == nil {
			parts = append(parts, "the default "+part[1])
		} else if ok {
			parts = append(parts, fmt.Sprintf("%s '%s'", part[1], clientcmd.Printable(*name)))
		}
	}
	return strings.Join(parts, ", ")
}

func (t *tool) quotas(ctx context.Context, s *clientcmd.Session) ([]quota, error) {
	var filter []kadm.DescribeClientQuotaComponent
	for _, e := range t.entities {
		component := kadm.DescribeClientQuotaComponent{Type: e.typ.quotaType(), MatchType: kmsg.QuotasMatchTypeAny}
		if e.isDefault() {
			component.MatchType = kmsg.QuotasMatchTypeDefault
		} else if e.name != nil {
			component.MatchType, component.MatchName = kmsg.QuotasMatchTypeExact, e.name
		}
		filter = append(filter, component)
	}
	described, err := s.Admin.DescribeClientQuotas(ctx, true, filter)
	if err != nil {
		return nil, fmt.Errorf("cannot read the quotas: %w", err)
	}
	quotas := []quota{}
	for _, d := range described {
		q := quota{map[string]*string{}, map[string]float64{}}
		for _, part := range d.Entity {
			q.Entity[part.Type] = part.Name
		}
		for _, v := range d.Values {
			q.Values[v.Key] = v.Value
		}
		quotas = append(quotas, q)
	}
	slices.SortFunc(quotas, func(a, b quota) int { return cmp.Compare(a.entityName(), b.entityName()) })
	return quotas, nil
}

func (t *tool) describeClients(ctx context.Context, s *clientcmd.Session) (err error) {
	var report struct {
		Quotas      []quota       `json:"quotas"`
		Credentials []credentials `json:"scram_credentials,omitzero"`
	}
	if report.Quotas, err = t.quotas(ctx, s); err != nil {
		return err
	}
	for _, q := range report.Quotas {
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(q.Values)) {
			pairs = append(pairs, key+"="+clientcmd.JavaFloat(q.Values[key], 64))
		}
		s.Printf("Quota configs for %s are %s\n", q.entityName(), strings.Join(pairs, ", "))
	}
	if t.hasCredentials() {
		if report.Credentials, err = readCredentials(ctx, s, t.entities[0].name); err != nil {
			return err
		}
	}
	for _, c := range report.Credentials {
		s.Printf("SCRAM credential configs for user-principal '%s' are %s\n", clientcmd.Printable(c.User), c)
	}
	s.PrintJSON(report)
	return nil
}

func (t *tool) alterClient(ctx context.Context, s *clientcmd.Session) error {
	quotaKeys, scramKeys := t.entities[0].typ.quotaKeys(), []string(nil)
	if t.hasCredentials() {
		scramKeys = slices.Sorted(maps.Keys(mechanisms))
	}
	known, scram := slices.Concat(quotaKeys, scramKeys), 0
	for _, key := range t.keys() {
		if !slices.Contains(known, key) {
			return fmt.Errorf("%s cannot be set here%s", clientcmd.Printable(key), cmp.Or(spelling.Suggest(key, known), "; choose among "+strings.Join(known, ", ")))
		}
		if slices.Contains(scramKeys, key) {
			scram++
		}
	}
	switch scram {
	case 0:
		return t.alterQuotas(ctx, s)
	case len(t.changes):
		return t.alterCredentials(ctx, s)
	}
	return t.UsageError("change quotas and SCRAM credentials in separate commands")
}

func (t *tool) alterQuotas(ctx context.Context, s *clientcmd.Session) error {
	current, err := t.quotas(ctx, s)
	if err != nil {
		return err
	}
	var set []string
	for _, q := range current {
		set = slices.AppendSeq(set, maps.Keys(q.Values))
	}
	if err := t.checkDeletions(set); err != nil {
		return err
	}
	var entry kadm.AlterClientQuotaEntry
	for _, e := range t.entities {
		part := kadm.ClientQuotaEntityComponent{Type: e.typ.quotaType()}
		if !e.isDefault() {
			part.Name = e.name
		}
		entry.Entity = append(entry.Entity, part)
	}
	for _, key := range t.keys() {
		op := kadm.AlterClientQuotaOp{Key: key, Remove: t.changes[key] == nil}
		if !op.Remove {
			if op.Value, err = strconv.ParseFloat(*t.changes[key], 64); err != nil || math.IsNaN(op.Value) || math.IsInf(op.Value, 0) {
				return fmt.Errorf("%s is %q, but must be a plain number, without a unit", key, *t.changes[key])
			}
		}
		entry.Ops = append(entry.Ops, op)
	}
	results, err := s.Admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{entry})
	for _, r := range results {
		err = cmp.Or(err, clientcmd.WithMessage(r.Err, r.ErrMessage))
	}
	if err != nil {
		return fmt.Errorf("cannot change the quota: %w", err)
	}
	return nil
}
