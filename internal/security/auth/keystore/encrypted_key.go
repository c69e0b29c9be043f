package keystore

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/youmark/pkcs8"
)

func decryptKey(der []byte, password string) (crypto.PrivateKey, error) {
	var info struct {
		Scheme     pkix.AlgorithmIdentifier
		Ciphertext []byte
	}
	if _, err := asn1.Unmarshal(der, &info); err != nil {
		return nil, errors.New("its encrypted key is damaged")
	}
	switch scheme := info.Scheme.Algorithm.String(); {
	case password == "":
		return nil, errors.New("the key is encrypted, and no key password is set")
	case scheme == oidPBES2:
		key, _, err := pkcs8.ParsePrivateKey(der, []byte(password))
		return key, err
	case scheme == oidSHA1And3DES:
		plain, err := decrypt(info.Scheme, info.Ciphertext, password)
		if err != nil {
			return nil, err
		}
		key, err := x509.ParsePKCS8PrivateKey(plain) // it stops before the padding
		if err != nil {
			return nil, errKeyPassword
		}
		return key, nil
	default:
		return nil, fmt.Errorf("the key's encryption (%s) is not supported; convert it with openssl pkcs8 -topk8 -v2 aes256", scheme)
	}
}
