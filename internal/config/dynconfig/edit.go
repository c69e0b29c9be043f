package dynconfig

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

const (
	opSet      = kmsg.IncrementalAlterConfigOpSet
	opDelete   = kmsg.IncrementalAlterConfigOpDelete
	opAppend   = kmsg.IncrementalAlterConfigOpAppend
	opSubtract = kmsg.IncrementalAlterConfigOpSubtract
)

// alteration is what either kind of request asks of one resource.
type alteration struct {
	resource
	edits []edit
	// replace drops the settings that no edit names.
	replace bool
}

type edit struct {
	name  string
	op    kmsg.IncrementalAlterConfigOp
	value *string
}

// check refuses what is wrong whatever the resource holds.
func (a alteration) check() error {
	named := make(map[string]bool, len(a.edits))
	for _, e := range a.edits {
		switch {
		case named[e.name]:
			return apierr.New(kerr.InvalidRequest, "setting %q is named twice", e.name)
		case e.op < opSet || e.op > opSubtract:
			return apierr.New(kerr.InvalidRequest, "setting %q has the unknown operation %d", e.name, e.op)
		case e.value == nil && e.op != opDelete:
			return apierr.New(kerr.InvalidRequest, "setting %q has a null value", e.name)
		}
		named[e.name] = true
	}
	return nil
}

// apply returns the settings that a checked alteration makes of before. Doing
// it twice changes nothing more, so a write of unknown outcome can be repeated.
func (a alteration) apply(scope config.Scope, before map[string]string) (map[string]string, error) {
	after := make(map[string]string, len(before)+len(a.edits))
	if !a.replace {
		maps.Copy(after, before)
	}
	for _, e := range a.edits {
		switch e.op {
		case opSet:
			after[e.name] = *e.value
		case opDelete:
			delete(after, e.name)
		default:
			list, err := scope.ListDefault(e.name)
			if err != nil {
				return nil, err
			}
			if stored, ok := after[e.name]; ok {
				list = stored
			}
			after[e.name] = e.applyToList(list)
		}
		if len(after[e.name]) > maxValueBytes {
			return nil, apierr.New(kerr.InvalidConfig, "the value of %q would exceed %d bytes", e.name, maxValueBytes)
		}
	}
	return after, nil
}

// applyToList appends the items that are missing, or subtracts those present.
func (e edit) applyToList(list string) string {
	items, given := config.SplitList(list), config.SplitList(*e.value)
	if e.op == opSubtract {
		return strings.Join(without(items, given), ",")
	}
	return strings.Join(append(items, without(given, items)...), ",")
}

func without(items, unwanted []string) []string {
	drop := make(map[string]bool, len(unwanted))
	for _, item := range unwanted {
		drop[item] = true
	}
	return slices.DeleteFunc(items, func(item string) bool { return drop[item] })
}

// names lists what was edited, for the log. Values may be secrets.
func (a alteration) names() []string {
	names := make([]string, len(a.edits))
	for i, e := range a.edits {
		names[i] = e.name
	}
	return names
}
