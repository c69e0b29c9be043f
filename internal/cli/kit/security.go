package kit

import (
	"crypto/tls"

	"github.com/twmb/franz-go/pkg/kgo"
)

func security(settings *Settings) (*tls.Config, []kgo.Opt) {
	settings.Choice("security.protocol", "PLAINTEXT", "PLAINTEXT")
	return nil, nil
}
