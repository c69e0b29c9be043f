package keystore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"software.sslmate.com/src/go-pkcs12"
)

// pkcs12KeyPairs ignores the key password: keytool and OpenSSL encrypt the key with
// the store's password.
func pkcs12KeyPairs(data []byte, password, _ string) ([]tls.Certificate, error) {
	keyPair, _, err := openPKCS12(data, password)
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
	keyPair, others, errAsKeyStore := openPKCS12(data, password)
	if errAsKeyStore != nil {
		return nil, explainPKCS12(err)
	}
	return append(others, keyPair.Leaf), nil
}

func openPKCS12(data []byte, password string) (tls.Certificate, []*x509.Certificate, error) {
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return tls.Certificate{}, nil, explainPKCS12(err)
	}
	return newKeyPair(key, append([]*x509.Certificate{first}, others...))
}

func explainPKCS12(err error) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return errors.New("the password is wrong")
	}
	return fmt.Errorf("cannot be used: %w", err)
}
