// Package configtest gives a test its settings in one line.
package configtest

import (
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
)

// New returns the settings of a broker started with these "name=value"
// overrides. Without zookeeper.connect, the embedded broker's defaults apply.
// Any warning, such as for a mistyped name, fails the test.
func New(t testing.TB, settings ...string) *config.Live {
	t.Helper()
	static, warnings, err := config.Load(config.Sources{Overrides: Values(t, settings...)})
	if err != nil {
		t.Fatal(err)
	}
	failOn(t, warnings)
	return config.NewLive(static)
}

// SetTopic replaces a topic's overrides.
func SetTopic(t testing.TB, live *config.Live, topic string, settings ...string) {
	t.Helper()
	failOn(t, live.SetTopics(map[string]config.Stored{topic: {Values: Values(t, settings...)}})[topic])
}

// SetBroker replaces the broker's dynamic settings.
func SetBroker(t testing.TB, live *config.Live, settings ...string) {
	t.Helper()
	failOn(t, live.SetBroker(config.ScopeBroker, config.Stored{Values: Values(t, settings...)}))
}

// Values turns "name=value" strings into a map.
func Values(t testing.TB, settings ...string) map[string]string {
	t.Helper()
	values := make(map[string]string, len(settings))
	for _, setting := range settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			t.Fatalf("setting %q is not name=value", setting)
		}
		values[name] = value
	}
	return values
}

func failOn(t testing.TB, warnings []config.Warning) {
	t.Helper()
	if len(warnings) > 0 {
		t.Fatalf("settings: %q", warnings)
	}
}

// Defaults returns the settings of a broker that is given none.
func Defaults() *config.Live {
	static, _, err := config.Load(config.Sources{})
	if err != nil {
		panic(err)
	}
	return config.NewLive(static)
}
