package quota

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// writeTimeout bounds the wait for the store over one request.
const writeTimeout = time.Minute

// AlterClientQuotas answers when the quotas are stored, and in force on this
// broker.
func AlterClientQuotas(ctx context.Context, store config.Store[Entity], req *kmsg.AlterClientQuotasRequest) *kmsg.AlterClientQuotasResponse {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var written []Entity
	resp := Answer(req, func(entry kmsg.AlterClientQuotasRequestEntry) error {
		e, err := parseEntity(entry.Entity)
		if err != nil {
			return err
		}
		changes, err := e.parseChanges(entry.Ops)
		if err != nil || req.ValidateOnly {
			return err
		}
		written = append(written, e)
		return store.Update(ctx, e, func(stored map[string]string, unreadable error) (map[string]string, error) {
			if unreadable != nil {
				return nil, unreadable
			}
			// Other settings, such as SCRAM credentials, stay.
			for key, text := range changes {
				if stored[key] = text; text == "" {
					delete(stored, key)
				}
			}
			return stored, nil
		})
	})
	// If this fails, the quotas take effect when the store answers again.
	_ = store.Refresh(ctx, written...)
	return resp
}

// Answer returns the response in which each entry of req has the given outcome.
func Answer(req *kmsg.AlterClientQuotasRequest, outcome func(kmsg.AlterClientQuotasRequestEntry) error) *kmsg.AlterClientQuotasResponse {
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	for _, entry := range req.Entries {
		err := outcome(entry)
		result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		for _, p := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: p.Type, Name: p.Name})
		}
		resp.Entries = append(resp.Entries, result)
	}
	return resp
}

func parseEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (e Entity, err error) {
	if len(parts) == 0 {
		return e, apierr.New(kerr.InvalidRequest, "the entry does not say whom its quotas are for")
	}
	for _, given := range parts {
		switch p := e.part(given.Type); {
		case p == nil:
			return e, errNoSuchType(given.Type)
		case given.Name == nil:
			*p = Part{Scope: Default}
		case *given.Name == "" || *given.Name == "." || *given.Name == "..":
			return e, apierr.New(kerr.InvalidRequest, "a quota cannot be stored for the %s %q", given.Type, *given.Name)
		default:
			*p = Part{Named, *given.Name}
		}
	}
	return e, e.checkCombination()
}

// parseChanges returns the text to store by key, which is empty to remove it.
func (e Entity) parseChanges(ops []kmsg.AlterClientQuotasRequestEntryOp) (map[string]string, error) {
	changes := make(map[string]string, len(ops))
	for _, op := range ops {
		known := slices.Contains(allKeys, op.Key)
		switch {
		case op.Remove && known:
			changes[op.Key] = ""
		case op.Remove:
			// Kafka would remove any key, even that of a SCRAM credential.
		case !known:
			return nil, apierr.New(kerr.InvalidRequest, "there is no quota %q; the quotas are %s", op.Key, strings.Join(enforcedKeys[:], ", "))
		case e.IP.Scope != Absent || !slices.Contains(enforcedKeys[:], op.Key):
			return nil, apierr.New(kerr.InvalidRequest, "this broker enforces only %s, for users and client ids", strings.Join(enforcedKeys[:], ", "))
		case !isRate(op.Value):
			return nil, apierr.New(kerr.InvalidRequest, "%s must be a finite number that is not negative, not %v", op.Key, op.Value)
		case op.Key == requestKey:
			changes[op.Key] = formatPercentage(op.Value)
		case op.Value == math.MaxInt64:
			changes[op.Key] = strconv.FormatInt(math.MaxInt64, 10)
		case op.Value > math.MaxInt64 || math.Abs(op.Value-math.Round(op.Value)) > 1e-6:
			return nil, apierr.New(kerr.InvalidRequest, "%s must be a whole number of bytes below 2^63, not %v", op.Key, op.Value)
		default:
			changes[op.Key] = strconv.FormatInt(int64(math.Round(op.Value)), 10)
		}
	}
	return changes, nil
}

// formatPercentage writes 50 as Kafka does, "50.0".
func formatPercentage(value float64) string {
	text := strconv.FormatFloat(value, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
