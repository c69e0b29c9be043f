package keystore

import (
	"bytes"
	"crypto"
	"crypto/cipher"
	"crypto/des"
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"
)

// The schemes that encrypt a PKCS#8 key.
const (
	oidPBES2 = "1.2.840.113549.1.5.13"
	// oidSHA1And3DES is old, and common: Kafka on Java 17 cannot read PBES2.
	oidSHA1And3DES = "1.2.840.113549.1.12.1.3"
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
		return decrypt3DES(info.Scheme.Parameters.FullBytes, info.Ciphertext, password)
	default:
		return nil, fmt.Errorf("the key's encryption (%s) is not supported; convert it with openssl pkcs8 -topk8 -v2 aes256", scheme)
	}
}

func decrypt3DES(parameters, ciphertext []byte, password string) (crypto.PrivateKey, error) {
	var kdf pkcs12KDF
	if _, err := asn1.Unmarshal(parameters, &kdf); err != nil || len(ciphertext)%des.BlockSize != 0 {
		return nil, errors.New("its encrypted key is damaged")
	}
	const forKey, forIV = 1, 2
	block, err := des.NewTripleDESCipher(kdf.derive(password, forKey, 3*des.BlockSize))
	if err != nil {
		return nil, err
	}
	plain := make([]byte, len(ciphertext))
	cipher.NewCBCDecrypter(block, kdf.derive(password, forIV, des.BlockSize)).CryptBlocks(plain, ciphertext)
	key, err := x509.ParsePKCS8PrivateKey(plain) // it stops before the padding
	if err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}

// pkcs12KDF is the key derivation of RFC 7292, appendix B.2, with SHA-1.
type pkcs12KDF struct {
	Salt       []byte
	Iterations int
}

func (k pkcs12KDF) derive(password string, purpose byte, size int) []byte {
	wide, _ := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().Bytes([]byte(password + "\x00")) // UTF-16 can hold any text
	input := slices.Concat(wholeBlocks(k.Salt), wholeBlocks(wide))
	var derived []byte
	for len(derived) < size {
		sum := sha1.Sum(slices.Concat(wholeBlocks([]byte{purpose}), input))
		for range k.Iterations - 1 {
			sum = sha1.Sum(sum[:])
		}
		derived = append(derived, sum[:]...)

		addend := wholeBlocks(sum[:])
		for block := range slices.Chunk(input, sha1.BlockSize) {
			carry := 1
			for i := range slices.Backward(block) {
				carry += int(block[i]) + int(addend[i])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return derived[:size]
}

// wholeBlocks repeats pattern until it ends on a block's boundary.
func wholeBlocks(pattern []byte) []byte {
	size := (len(pattern) + sha1.BlockSize - 1) / sha1.BlockSize * sha1.BlockSize
	return bytes.Repeat(pattern, sha1.BlockSize)[:size]
}
