package configs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
)

var mechanisms = map[string]kadm.ScramMechanism{"SCRAM-SHA-256": kadm.ScramSha256, "SCRAM-SHA-512": kadm.ScramSha512}

// The iterations that brokers accept.
const (
	minIterations = 4096
	maxIterations = 16384
)

type credentials struct {
	User string `json:"user"`
	// Iterations are by mechanism.
	Iterations map[string]int32 `json:"iterations"`
}

func (c credentials) String() string {
	var texts []string
	for _, mechanism := range slices.Sorted(maps.Keys(c.Iterations)) {
		texts = append(texts, fmt.Sprintf("%s=iterations=%d", mechanism, c.Iterations[mechanism]))
	}
	return strings.Join(texts, ", ")
}

// readCredentials describes one user, or all if user is nil.
func readCredentials(ctx context.Context, s *clientcmd.Session, user *string) ([]credentials, error) {
	var users []string
	if user != nil {
		users = []string{*user}
	}
	described, err := s.Admin.DescribeUserSCRAMs(ctx, users...)
	found := []credentials{}
	for _, d := range described.Sorted() {
		if errors.Is(d.Err, kerr.ResourceNotFound) {
			continue
		}
		err = cmp.Or(err, clientcmd.WithMessage(d.Err, d.ErrMessage))
		c := credentials{d.User, map[string]int32{}}
		for _, info := range d.CredInfos {
			c.Iterations[info.Mechanism.String()] = info.Iterations
		}
		found = append(found, c)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the SCRAM credentials: %w", err)
	}
	return found, nil
}

var credentialForm = regexp.MustCompile(`^(?:iterations=(-?\d+),\s*)?password=(.+)$`)

func parseCredential(user, mechanism, text string) (kadm.UpsertSCRAM, error) {
	upsert := kadm.UpsertSCRAM{User: user, Mechanism: mechanisms[mechanism], Iterations: minIterations}
	parts := credentialForm.FindStringSubmatch(text)
	// Iterations after the password would silently become a part of it.
	if parts == nil || strings.Contains(parts[2], ",iterations=") {
		return upsert, fmt.Errorf("%s must have the form [password=SECRET] or [iterations=8192,password=SECRET]", mechanism)
	}
	upsert.Password = parts[2]
	if parts[1] != "" && parts[1] != "-1" {
		n, err := strconv.Atoi(parts[1])
		if err != nil || n < minIterations || n > maxIterations {
			return upsert, fmt.Errorf("%s needs from %d to %d iterations, not %s", mechanism, minIterations, maxIterations, parts[1])
		}
		upsert.Iterations = int32(n)
	}
	return upsert, nil
}

// alterCredentials sends a request for each mechanism, as brokers refuse one that
// names a user twice.
func (t *tool) alterCredentials(ctx context.Context, s *clientcmd.Session) error {
	user := *t.entities[0].name
	upserts := make(map[string][]kadm.UpsertSCRAM)
	for mechanism, text := range t.changes {
		if text != nil {
			upsert, err := parseCredential(user, mechanism, *text)
			if err != nil {
				return err
			}
			upserts[mechanism] = []kadm.UpsertSCRAM{upsert}
		}
	}
	for _, mechanism := range t.keys() {
		var deletions []kadm.DeleteSCRAM
		if t.changes[mechanism] == nil {
			deletions = []kadm.DeleteSCRAM{{User: user, Mechanism: mechanisms[mechanism]}}
		}
		results, err := s.Admin.AlterUserSCRAMs(ctx, deletions, upserts[mechanism])
		if err = cmp.Or(err, clientcmd.WithMessage(results[user].Err, results[user].ErrMessage)); err != nil {
			return fmt.Errorf("cannot change the %s credential of user %q: %w", mechanism, user, err)
		}
	}
	return nil
}
