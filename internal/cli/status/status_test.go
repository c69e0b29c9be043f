package status

import (
	"testing"

	"github.com/klamm-mq/klamm/internal/observe/status"
)

func TestSuggestedCommandsGetTheClientSettings(t *testing.T) {
	for file, want := range map[string]string{
		"":                      "elect",
		"/etc/admin.properties": "elect --command-config /etc/admin.properties",
		"Ann's files/admin":     `elect --command-config 'Ann'\''s files/admin'`,
	} {
		findings := []status.Finding{{AcceptLoss: []string{"elect"}}}
		addClientSettings(findings, file)
		if got := findings[0].AcceptLoss[0]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
