package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
)

// kind is a setting's type, numbered as on the wire.
type kind kmsg.ConfigType

const (
	boolKind     = kind(kmsg.ConfigTypeBoolean)
	stringKind   = kind(kmsg.ConfigTypeString)
	intKind      = kind(kmsg.ConfigTypeInt)
	shortKind    = kind(kmsg.ConfigTypeShort)
	longKind     = kind(kmsg.ConfigTypeLong)
	doubleKind   = kind(kmsg.ConfigTypeDouble)
	listKind     = kind(kmsg.ConfigTypeList)
	classKind    = kind(kmsg.ConfigTypeClass)
	passwordKind = kind(kmsg.ConfigTypePassword)
)

// bits returns the width of an integer kind, and 0 for the other kinds.
func (k kind) bits() int {
	switch k {
	case shortKind:
		return 16
	case intKind:
		return 32
	case longKind:
		return 64
	default:
		return 0
	}
}

// maxValue returns the largest value of an integer kind.
func (k kind) maxValue() int64 { return math.MaxInt64 >> (64 - k.bits()) }

// canonical parses text as Kafka does, and prints it again.
func (k kind) canonical(text string) (string, bool) {
	text = trim(text)
	switch k {
	case boolKind:
		text = strings.ToLower(text)
		return text, text == "true" || text == "false"
	case shortKind, intKind, longKind:
		n, err := strconv.ParseInt(text, 10, k.bits())
		return strconv.FormatInt(n, 10), err == nil
	case doubleKind:
		x, ok := parseDouble(text)
		return formatDouble(x), ok
	case listKind:
		return strings.Join(splitKeepingEmpty(text), ","), true
	default:
		return text, true
	}
}

func (k kind) describe() string {
	switch k {
	case boolKind:
		return "true or false"
	case shortKind, intKind:
		return fmt.Sprintf("a whole number up to %d", k.maxValue())
	case longKind:
		return "a whole number"
	case doubleKind:
		return "a number"
	case listKind:
		return "a comma-separated list"
	default:
		return "text"
	}
}

// trim removes spaces and control characters from both ends, as Java does.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' })
}

// splitKeepingEmpty splits a list at its commas, as Kafka does.
func splitKeepingEmpty(text string) []string {
	if text = trim(text); text == "" {
		return nil
	}
	items := strings.Split(text, ",")
	for i, item := range items {
		items[i] = trim(item)
	}
	return items
}

// SplitList returns the items of a comma-separated list that are not empty.
func SplitList(text string) []string { return nonEmpty(splitKeepingEmpty(text)) }

func nonEmpty(items []string) []string {
	return slices.DeleteFunc(items, func(item string) bool { return item == "" })
}

// parseDouble allows the type suffix of a Java literal.
func parseDouble(text string) (float64, bool) {
	if last := len(text) - 1; last > 0 && strings.ContainsRune("dDfF", rune(text[last])) {
		text = text[:last]
	}
	x, err := strconv.ParseFloat(text, 64)
	return x, err == nil && !math.IsNaN(x)
}

// formatDouble prints x as Java does: 0.5, 1.0, 1.0E7.
func formatDouble(x float64) string {
	if math.IsInf(x, 0) {
		return strings.TrimPrefix(fmt.Sprint(x), "+") + "inity"
	}
	format := byte('E')
	if size := math.Abs(x); x == 0 || size >= 1e-3 && size < 1e7 {
		format = 'f'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(x, format, -1, 64), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if !scientific {
		return digits
	}
	power, _ := strconv.Atoi(exponent) // FormatFloat wrote it
	return digits + "E" + strconv.Itoa(power)
}

// validator restricts a setting's values. The zero validator allows them all.
type validator struct {
	// test is given a canonical value.
	test     func(k kind, value string) bool
	describe func(k kind) string
}

func (v validator) accepts(k kind, value string) bool { return v.test == nil || v.test(k, value) }

func textValidator(description string, test func(value string) bool) validator {
	return validator{
		test:     func(_ kind, value string) bool { return test(value) },
		describe: func(kind) string { return description },
	}
}

func numberValidator(description string, test func(x float64) bool) validator {
	return textValidator(description, func(value string) bool {
		x, _ := parseDouble(value)
		return test(x)
	})
}

func atLeast(low float64) option { return between(low, math.Inf(1)) }

func between(low, high float64) option {
	v := numberValidator("", func(x float64) bool { return x >= low && x <= high })
	v.describe = func(k kind) string {
		switch {
		case k == doubleKind:
			return fmt.Sprintf("a number from %v to %v", low, high)
		case k == longKind && math.IsInf(high, 1):
			return fmt.Sprintf("a whole number of at least %.0f", low)
		default:
			return fmt.Sprintf("a whole number from %.0f to %.0f", low, min(high, float64(k.maxValue())))
		}
	}
	return func(s *setting) { s.validator = v }
}

func positive(s *setting) {
	s.validator = numberValidator("a number above 0", func(x float64) bool { return x > 0 })
}

func fraction(s *setting) {
	s.validator = numberValidator("a number above 0, up to 1", func(x float64) bool { return x > 0 && x <= 1 })
}

func gzipLevel(s *setting) {
	s.validator = numberValidator("a whole number from 1 to 9, or -1", func(x float64) bool { return x == -1 || x >= 1 && x <= 9 })
}

func oneOf(choices ...string) option {
	return oneOfFunc(choices, func(a, b string) bool { return a == b })
}

func oneOfAnyCase(choices ...string) option { return oneOfFunc(choices, strings.EqualFold) }

// oneOfFunc limits a value, or each item of a list, to choices.
func oneOfFunc(choices []string, equal func(a, b string) bool) option {
	isChoice := func(value string) bool {
		return slices.ContainsFunc(choices, func(choice string) bool { return equal(choice, value) })
	}
	names := orList(nonEmpty(slices.Clone(choices)))
	return func(s *setting) {
		s.validator = textValidator(names, isChoice)
		if s.kind == listKind {
			s.validator = textValidator("a list of "+names, func(value string) bool {
				return !slices.ContainsFunc(splitKeepingEmpty(value), func(item string) bool { return !isChoice(item) })
			})
		}
	}
}

func orList(items []string) string {
	last := len(items) - 1
	return strings.Join(items[:last], ", ") + " or " + items[last]
}

func replicaList(s *setting) {
	s.validator = textValidator("* or a list of partition:broker pairs", func(value string) bool {
		_, ok := parseThrottledReplicas(value)
		return ok
	})
}

func hostAndPort(s *setting) {
	s.validator = textValidator("host:port, or empty for none", func(value string) bool {
		_, port, err := net.SplitHostPort(value)
		_, badPort := strconv.ParseUint(port, 10, 16)
		return value == "" || err == nil && badPort == nil
	})
}

func protocolVersion(s *setting) {
	s.validator = textValidator("a Kafka version from 2.8 to 3.9, such as 3.6 or 3.6-IV2", func(value string) bool {
		_, err := ibp.Parse(value)
		return err == nil
	})
}

func formatVersion(s *setting) {
	s.validator = textValidator("a Kafka version, such as 3.0", func(value string) bool {
		_, err := ibp.Parse(value)
		return err == nil || errors.Is(err, ibp.ErrTooOld)
	})
}
