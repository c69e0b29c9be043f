package quota

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// store reads an entity such as "user=a client-id", in which a bare type is the
// default and + is a space.
func (q *Quotas) store(text string, settings map[string]string) {
	var e Entity
	for word := range strings.FieldsSeq(text) {
		partType, name, named := strings.Cut(word, "=")
		if *e.part(partType) = (Part{Scope: Default}); named {
			*e.part(partType) = Part{Named, strings.ReplaceAll(name, "+", " ")}
		}
	}
	values, _ := Decode(settings)
	q.Set(e, values)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestPrecedenceAndSharing(t *testing.T) {
	q := New(time.Second, 11)
	levels := []struct {
		entity                   string
		withUsers, withClientIDs bool // whether others share the meter
	}{
		{"user=a+b client-id=c", false, false}, {"user=a+b client-id", false, false}, {"user=a+b", false, true},
		{"user client-id=c", false, false}, {"user client-id", false, false}, {"user", false, true},
		{"client-id=c", true, false}, {"client-id", true, false},
	}
	for i, level := range levels {
		q.store(level.entity, map[string]string{produceKey: strconv.Itoa(i + 1)})
	}
	for i, level := range levels {
		m := q.Meter(Produce, "User:a b", "c")
		equal(t, "the rate at "+level.entity, m.perSecond, float64(i+1))
		equal(t, "sharing among users at "+level.entity, q.Meter(Produce, "User:x", "c") == m, level.withUsers)
		equal(t, "sharing among client ids at "+level.entity, q.Meter(Produce, "User:a b", "x") == m, level.withClientIDs)
		equal(t, "the meter of another kind", q.Meter(Fetch, "User:a b", "c"), nil)
		q.store(level.entity, map[string]string{})
	}
	equal(t, "any quota left", q.Any(), false)
}

func TestThrottleTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(time.Second, 11)
		q.store("client-id=c", map[string]string{produceKey: "1000", fetchKey: "0", requestKey: "1.0"})
		m := q.Meter(Produce, "User:a", "c")
		equal(t, "after the burst", m.Record(10_000), 0)
		equal(t, "beyond it", m.Record(2500), 2500*time.Millisecond)
		time.Sleep(time.Second)
		equal(t, "a second later", m.ThrottleTime(), 1500*time.Millisecond)
		time.Sleep(time.Hour)
		equal(t, "after a long idle time", m.Record(11_000), time.Second)

		equal(t, "under a rate of 0", q.Meter(Fetch, "User:a", "c").Record(1) > time.Hour, true)
		equal(t, "for 105 ms of work", q.Meter(Request, "User:a", "c").Record(0.105).Round(time.Millisecond), 500*time.Millisecond)
		equal(t, "for a minute of work", q.Meter(Request, "User:a", "c").Record(60), time.Second)
		q.store("client-id=c", map[string]string{produceKey: "2000"})
		equal(t, "under a new quota", q.Meter(Produce, "User:a", "c").ThrottleTime(), 0)
	})
}

func TestMetersAreBoundedAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(time.Second, 11)
		q.store("client-id", map[string]string{produceKey: "1"})
		throttled := q.Meter(Produce, "User:a", "throttled")
		throttled.Record(1000)
		q.Meter(Produce, "User:a", "idle")
		q.meters.count.Add(maxMeters - 2)
		equal(t, "new clients share", q.Meter(Produce, "User:a", "x"), q.Meter(Produce, "User:a", "y"))
		time.Sleep(time.Minute)
		equal(t, "after expiry they share", q.Meter(Produce, "User:a", "x") == q.Meter(Produce, "User:a", "y"), false)
		equal(t, "the throttled client's meter", q.Meter(Produce, "User:a", "throttled"), throttled)
	})
}

func TestFilters(t *testing.T) {
	q := New(time.Second, 11)
	for i, entity := range []string{"client-id=c", "ip=192.0.2.1", "user=<default>", "user", "user=a", "user=a client-id=c"} {
		q.store(entity, map[string]string{connectionRateKey: strconv.Itoa(i), "SCRAM-SHA-256": "secret"})
	}
	type component = kmsg.DescribeClientQuotasRequestComponent
	userA, anyUser := component{EntityType: userType, Match: new("a")}, component{EntityType: userType, MatchType: kmsg.QuotasMatchTypeAny}
	anyIP := component{EntityType: ipType, MatchType: kmsg.QuotasMatchTypeAny}
	for want, req := range map[string]kmsg.DescribeClientQuotasRequest{
		"013245":              {},
		"":                    {Strict: true},
		"45":                  {Components: []component{userA}},
		"4":                   {Components: []component{userA}, Strict: true},
		"3245":                {Components: []component{anyUser}},
		"3":                   {Components: []component{{EntityType: userType, MatchType: kmsg.QuotasMatchTypeDefault}}},
		"1":                   {Components: []component{anyIP}},
		"INVALID_REQUEST":     {Components: []component{anyIP, anyUser}},
		"UNSUPPORTED_VERSION": {Components: []component{{EntityType: "team"}}},
	} {
		resp := q.DescribeClientQuotas(&req)
		var got strings.Builder
		if resp.ErrorCode != 0 {
			got.WriteString(kerr.TypedErrorForCode(resp.ErrorCode).Message)
		}
		for _, entry := range resp.Entries {
			for _, value := range entry.Values {
				fmt.Fprint(&got, value.Value)
			}
		}
		equal(t, "the entries", got.String(), want)
	}
}

func BenchmarkRecord(b *testing.B) {
	q := New(time.Second, 11)
	q.store("user", map[string]string{produceKey: "1000000000"})
	b.ReportAllocs()
	for b.Loop() {
		q.Meter(Produce, "User:alice", "producer-1").Record(100)
	}
}
