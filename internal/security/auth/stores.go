package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/security/auth/keystore"
)

// store is the content of a key store or trust store, and where it came from.
type store struct {
	origin   string
	data     []byte // nil if none is set
	password string
}

// readStore reads the store whose settings begin with prefix: a file, or else
// the PEM text of the inline settings.
func readStore(settings Settings, prefix string, inline ...string) (store, error) {
	kind := strings.ToUpper(settings.text(prefix + "type"))
	if !slices.Contains([]string{"", "JKS", "PKCS12", "PEM"}, kind) {
		return store{}, fmt.Errorf("%stype=%q: must be JKS, PKCS12 or PEM", prefix, kind)
	}
	s := store{password: settings.text(prefix + "password")}
	var given []string
	for _, name := range inline {
		if text := settings.text(prefix + name); text != "" {
			given, s.data = append(given, prefix+name), append(s.data, text...)
		}
	}
	s.origin = strings.Join(given, " and ")

	var err error
	switch path := settings.text(prefix + "location"); {
	case path != "" && given != nil:
		err = fmt.Errorf("%slocation cannot be set together with %s", prefix, s.origin)
	case path != "":
		s.origin = fmt.Sprintf("%slocation=%q", prefix, path)
		if s.data, err = readFile(path); err != nil {
			err = fmt.Errorf("%slocation: %w", prefix, err)
		}
	case given == nil && s.password != "":
		err = fmt.Errorf("%spassword is set, but %[1]slocation is not", prefix)
	}
	return s, err
}

func loadKeyStore(settings Settings) ([]tls.Certificate, error) {
	keyPassword := settings.text("ssl.key.password")
	s, err := readStore(settings, "ssl.keystore.", "key", "certificate.chain")
	if err != nil || s.data == nil {
		return nil, err
	}
	keyPairs, err := keystore.KeyPairs(s.data, s.password, keyPassword)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.origin, err)
	}
	return keyPairs, nil
}

// loadTrustStore returns nil, which means the system's CAs, if no trust store is set.
func loadTrustStore(settings Settings) (*x509.CertPool, error) {
	s, err := readStore(settings, "ssl.truststore.", "certificates")
	if err != nil || s.data == nil {
		return nil, err
	}
	trusted, err := keystore.TrustedCertificates(s.data, s.password)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.origin, err)
	}
	pool := x509.NewCertPool()
	for _, certificate := range trusted {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// verifyChain checks that the first certificate of chain leads to a trusted one.
func verifyChain(chain []*x509.Certificate, trusted *x509.CertPool, usage x509.ExtKeyUsage) error {
	if len(chain) == 0 {
		return errors.New("no certificate was presented")
	}
	opts := x509.VerifyOptions{Roots: trusted, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, issuer := range chain[1:] {
		opts.Intermediates.AddCert(issuer)
	}
	_, err := chain[0].Verify(opts)
	return err
}
