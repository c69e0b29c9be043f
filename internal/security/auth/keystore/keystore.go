// Package keystore reads the keys and certificates in PEM, PKCS#12 and JKS
// stores. Like Java, it tells the formats apart by their content. It takes no
// locks, and its errors never quote a store or a password.
package keystore

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// Identities returns each private key of a store, with its certificate chain.
// An empty keyPassword means that the store's password also protects the keys.
func Identities(data []byte, password, keyPassword string) ([]tls.Certificate, error) {
	if keyPassword == "" {
		keyPassword = password
	}
	return guarded(func() ([]tls.Certificate, error) {
		format, err := formatOf(data)
		if err != nil {
			return nil, err
		}
		return format.identities(data, password, keyPassword)
	})
}

// Anchors returns the certificates that a store trusts. As in Java, a private
// key's own certificate is among them, and its issuers are not.
func Anchors(data []byte, password string) ([]*x509.Certificate, error) {
	return guarded(func() ([]*x509.Certificate, error) {
		format, err := formatOf(data)
		if err != nil {
			return nil, err
		}
		anchors, err := format.anchors(data, password)
		if err == nil && len(anchors) == 0 {
			err = errNoCertificate
		}
		return anchors, err
	})
}

var (
	errNoKey         = errors.New("holds no private key")
	errNoCertificate = errors.New("holds no certificate")
	errKeyPassword   = errors.New("the key password is wrong")
)

type format struct {
	identities func(data []byte, password, keyPassword string) ([]tls.Certificate, error)
	anchors    func(data []byte, password string) ([]*x509.Certificate, error)
}

func formatOf(data []byte) (format, error) {
	switch {
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")):
		return format{jksIdentities, jksAnchors}, nil
	case bytes.HasPrefix(data, []byte("\xce\xce\xce\xce")):
		return format{}, errors.New("JCEKS stores are not supported; convert it to PKCS#12 with keytool -importkeystore")
	case len(data) > 1 && data[0] == 0x30 && data[1] >= 0x80: // a long ASN.1 sequence
		return format{pkcs12Identities, pkcs12Anchors}, nil
	case bytes.Contains(data, []byte("-----BEGIN")):
		return format{pemIdentities, pemAnchors}, nil
	}
	return format{}, errors.New("is not in PEM, PKCS#12 or JKS format")
}

// guarded contains the libraries, which panic on some damaged ciphertexts.
func guarded[T any](read func() (T, error)) (result T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("is damaged: %v", cause)
		}
	}()
	return read()
}

// identity picks out of certificates, which may be in any order, the key's own
// and its issuers. It also returns the rest.
func identity(key crypto.PrivateKey, certificates []*x509.Certificate) (tls.Certificate, []*x509.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return tls.Certificate{}, nil, errors.New("its key must be RSA, ECDSA or Ed25519")
	}
	rest := slices.Clone(certificates)
	take := func(wanted func(*x509.Certificate) bool) *x509.Certificate {
		i := slices.IndexFunc(rest, wanted)
		if i < 0 {
			return nil
		}
		found := rest[i]
		rest = slices.Delete(rest, i, i+1)
		return found
	}
	link := take(func(c *x509.Certificate) bool {
		public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	if link == nil {
		return tls.Certificate{}, nil, errors.New("holds no certificate for its private key")
	}
	id := tls.Certificate{PrivateKey: key, Leaf: link}
	for link != nil {
		id.Certificate = append(id.Certificate, link.Raw)
		if bytes.Equal(link.RawIssuer, link.RawSubject) {
			break
		}
		link = take(func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, link.RawIssuer) })
	}
	return id, rest, nil
}

func parseCertificates(ders [][]byte) ([]*x509.Certificate, error) {
	certificates := make([]*x509.Certificate, len(ders))
	for i, der := range ders {
		var err error
		if certificates[i], err = x509.ParseCertificate(der); err != nil {
			return nil, fmt.Errorf("certificate %d: %w", i+1, err)
		}
	}
	return certificates, nil
}
