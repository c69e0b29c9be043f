package auth

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/security/auth/jaas"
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

// loadTrustStore falls back on the JVM's trust store, as Kafka does. It returns nil,
// which means the system's CAs, if neither is set.
func loadTrustStore(settings Settings, properties jaas.Properties) (*x509.CertPool, error) {
	s, err := readStore(settings, "ssl.truststore.", "certificates")
	if err == nil && s.data == nil {
		s, err = defaultTrustStore(settings, properties)
	}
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

func defaultTrustStore(settings Settings, properties jaas.Properties) (s store, err error) {
	// An empty value, as from an unset shell variable, must not widen the trust.
	for _, name := range []string{"ssl.truststore.location", "ssl.truststore.certificates"} {
		if _, set := settings(name); set {
			return s, fmt.Errorf("%s is empty; name a trust store, or remove the setting to trust the system's CAs", name)
		}
	}
	const property = "javax.net.ssl.trustStore"
	path, set := properties[property]
	if !set {
		return s, nil
	}
	s = store{origin: fmt.Sprintf("-D%s=%q", property, path), password: properties[property+"Password"]}
	if s.data, err = readFile(path); err != nil {
		err = fmt.Errorf("-D%s: %w", property, err)
	}
	return s, err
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
	verified, err := chain[0].Verify(opts)
	if err != nil {
		return err
	}
	return checkPurpose(verified, usage)
}

// checkPurpose checks the extensions that restrict a certificate in Java, and not in Go.
// A certificate that is itself in the trust store is exempt.
func checkPurpose(verified [][]*x509.Certificate, usage x509.ExtKeyUsage) error {
	if len(verified) == 0 || len(verified[0]) == 1 {
		return nil
	}
	const oidNetscapeType, netscapeClient, netscapeServer = "2.16.840.1.113730.1.1", 0, 1
	leaf, role := verified[0][0], netscapeServer
	if usage == x509.ExtKeyUsageClientAuth {
		role = netscapeClient
	}
	if leaf.KeyUsage != 0 && leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0 {
		return fmt.Errorf("the key usage of the certificate %q does not allow digital signatures", leaf.Subject)
	}
	for _, extension := range leaf.Extensions {
		if extension.Id.String() != oidNetscapeType {
			continue
		}
		var roles asn1.BitString
		if _, err := asn1.Unmarshal(extension.Value, &roles); err != nil || roles.At(role) == 0 {
			return fmt.Errorf("the Netscape type of the certificate %q does not allow this end of a connection", leaf.Subject)
		}
	}
	return nil
}
