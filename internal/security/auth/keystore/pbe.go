package keystore

import (
	"bytes"
	"crypto/aes"
	"crypto/des"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"
	"slices"

	"golang.org/x/text/encoding/unicode"
)

// The schemes that encrypt a key or a store's certificates with a password.
const (
	oidPBES2 = "1.2.840.113549.1.5.13"
	// oidSHA1And3DES is old, and common: Kafka on Java 17 cannot read PBES2.
	oidSHA1And3DES = "1.2.840.113549.1.12.1.3"
	// oidSHA1And40BitRC2 is what keytool and OpenSSL used for certificates until 2021.
	oidSHA1And40BitRC2 = "1.2.840.113549.1.12.1.6"
)

// decrypter is the half of cipher.Block that reading needs.
type decrypter interface {
	BlockSize() int
	Decrypt(dst, src []byte)
}

// decrypt leaves the padding in place. A wrong password gives nonsense, and no error.
func decrypt(scheme pkix.AlgorithmIdentifier, ciphertext []byte, password string) ([]byte, error) {
	newCipher := newPKCS12Cipher
	if scheme.Algorithm.String() == oidPBES2 {
		newCipher = newPBES2Cipher
	}
	block, iv, err := newCipher(scheme, password)
	if err != nil {
		return nil, err
	}
	if len(iv) != block.BlockSize() || len(ciphertext)%block.BlockSize() != 0 {
		return nil, errors.New("its encrypted part is damaged")
	}
	plain := make([]byte, len(ciphertext))
	for at := 0; at < len(plain); at += len(iv) { // CBC
		block.Decrypt(plain[at:], ciphertext[at:])
		subtle.XORBytes(plain[at:], plain[at:], iv)
		iv = ciphertext[at : at+len(iv)]
	}
	return plain, nil
}

func newPKCS12Cipher(scheme pkix.AlgorithmIdentifier, password string) (block decrypter, iv []byte, err error) {
	var kdf pkcs12KDF
	if _, err := asn1.Unmarshal(scheme.Parameters.FullBytes, &kdf); err != nil {
		return nil, nil, errors.New("its encrypted part is damaged")
	}
	const forKey, forIV = 1, 2
	switch scheme.Algorithm.String() {
	case oidSHA1And3DES:
		block, err = des.NewTripleDESCipher(kdf.derive(password, forKey, 3*des.BlockSize))
	case oidSHA1And40BitRC2:
		block = newRC2(kdf.derive(password, forKey, 40/8))
	default:
		return nil, nil, fmt.Errorf("its encryption (%s) is not supported", scheme.Algorithm)
	}
	return block, kdf.derive(password, forIV, des.BlockSize), err
}

// The parts of PBES2 (RFC 8018) that keytool and OpenSSL use.
var (
	pbkdf2Hashes = map[string]func() hash.Hash{
		"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.8": sha256.New224,
		"1.2.840.113549.2.9": sha256.New, "1.2.840.113549.2.10": sha512.New384, "1.2.840.113549.2.11": sha512.New,
	}
	aesKeyBytes = map[string]int{"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32}
)

func newPBES2Cipher(scheme pkix.AlgorithmIdentifier, password string) (decrypter, []byte, error) {
	var parameters struct {
		KDF struct {
			ID     asn1.ObjectIdentifier
			PBKDF2 struct {
				Salt       []byte
				Iterations int
				KeyBytes   int                      `asn1:"optional"`
				Hash       pkix.AlgorithmIdentifier `asn1:"optional"`
			}
		}
		Cipher struct {
			ID asn1.ObjectIdentifier
			IV []byte
		}
	}
	_, err := asn1.Unmarshal(scheme.Parameters.FullBytes, &parameters)
	kdf := parameters.KDF.PBKDF2
	newHash, size := pbkdf2Hashes[kdf.Hash.Algorithm.String()], aesKeyBytes[parameters.Cipher.ID.String()]
	if err != nil || newHash == nil || size == 0 {
		return nil, nil, errors.New("its encryption is not supported; use PBKDF2 with AES")
	}
	key, err := pbkdf2.Key(newHash, password, kdf.Salt, kdf.Iterations, size)
	if err != nil {
		return nil, nil, err
	}
	block, err := aes.NewCipher(key)
	return block, parameters.Cipher.IV, err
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
