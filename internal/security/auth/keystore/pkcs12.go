package keystore

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

// pkcs12KeyPairs ignores the key password: keytool and OpenSSL encrypt the key with
// the store's password.
func pkcs12KeyPairs(data []byte, password, _ string) ([]tls.Certificate, error) {
	keyPair, err := pkcs12KeyPair(data, password)
	if err != nil {
		return nil, err
	}
	return []tls.Certificate{keyPair}, nil
}

func pkcs12Trusted(data []byte, password string) ([]*x509.Certificate, error) {
	trusted, err := pkcs12.DecodeTrustStore(data, password)
	if err == nil {
		return trusted, nil
	}
	// One file often serves as both key store and trust store.
	keyPair, errAsKeyStore := pkcs12KeyPair(data, password)
	if errAsKeyStore != nil {
		return nil, explainPKCS12(err)
	}
	if trusted, err = markedAsTrusted(data, password); err != nil {
		return nil, explainPKCS12(err)
	}
	return append(trusted, keyPair.Leaf), nil
}

// The parts of RFC 7292 that lead to a certificate's attributes, which the library hides.
type (
	contentInfo[T any] struct {
		Type    asn1.ObjectIdentifier
		Content T `asn1:"explicit,tag:0"`
	}
	encryptedData struct {
		Version int
		Info    struct {
			Type       asn1.ObjectIdentifier
			Scheme     pkix.AlgorithmIdentifier
			Ciphertext []byte `asn1:"tag:0"`
		}
	}
	safeBag struct {
		Type       asn1.ObjectIdentifier
		Value      asn1.RawValue  `asn1:"explicit,tag:0"`
		Attributes []bagAttribute `asn1:"set,optional"`
	}
	bagAttribute struct{ Type asn1.ObjectIdentifier }
)

const (
	oidEncryptedData = "1.2.840.113549.1.7.6"
	// oidTrustedKeyUsage is what keytool -importcert sets. Java trusts no certificate
	// without it, other than a key's own.
	oidTrustedKeyUsage = "2.16.840.1.113894.746875.1.1"
)

// markedAsTrusted reads a store whose integrity the library has checked.
func markedAsTrusted(data []byte, password string) ([]*x509.Certificate, error) {
	var store struct {
		Version int
		Safes   contentInfo[[]byte]
	}
	var safes []contentInfo[asn1.RawValue]
	if _, err := asn1.Unmarshal(data, &store); err != nil {
		return nil, err
	}
	if _, err := asn1.Unmarshal(store.Safes.Content, &safes); err != nil {
		return nil, err
	}
	var der []byte
	for _, safe := range safes {
		bags, err := readBags(safe, password)
		if err != nil {
			return nil, err
		}
		for _, bag := range bags {
			if !slices.ContainsFunc(bag.Attributes, func(a bagAttribute) bool { return a.Type.String() == oidTrustedKeyUsage }) {
				continue
			}
			var certificate contentInfo[[]byte]
			if _, err := asn1.Unmarshal(bag.Value.Bytes, &certificate); err != nil {
				return nil, err
			}
			der = append(der, certificate.Content...)
		}
	}
	return x509.ParseCertificates(der)
}

func readBags(safe contentInfo[asn1.RawValue], password string) (bags []safeBag, err error) {
	var plain []byte
	var encrypted encryptedData
	if safe.Type.String() != oidEncryptedData {
		_, err = asn1.Unmarshal(safe.Content.Bytes, &plain)
	} else if _, err = asn1.Unmarshal(safe.Content.Bytes, &encrypted); err == nil {
		plain, err = decrypt(encrypted.Info.Scheme, encrypted.Info.Ciphertext, password)
	}
	if err == nil {
		_, err = asn1.Unmarshal(plain, &bags)
	}
	return bags, err
}

func pkcs12KeyPair(data []byte, password string) (tls.Certificate, error) {
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return tls.Certificate{}, explainPKCS12(err)
	}
	return newKeyPair(key, append([]*x509.Certificate{first}, others...))
}

func explainPKCS12(err error) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return errors.New("the password is wrong")
	}
	return fmt.Errorf("cannot be used: %w", err)
}
