// Package passwordenc encrypts the passwords in dynamic broker settings with
// password.encoder.secret, in the format of Kafka's PasswordEncoder. It takes no
// locks.
package passwordenc

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// The ciphers.
const (
	CBC = "AES/CBC/PKCS5Padding"
	GCM = "AES/GCM/NoPadding"
)

// DefaultKeyFactory derives the key unless a Scheme names another.
const DefaultKeyFactory = "PBKDF2WithHmacSHA512"

const (
	saltBytes    = 256
	gcmNonceSize = 12
	// maxIterations limits the time that decoding a corrupt value can take to seconds.
	maxIterations = 1 << 22
)

var keyFactories = map[string]func() hash.Hash{
	"PBKDF2WITHHMACSHA1":   sha1.New,
	"PBKDF2WITHHMACSHA224": sha256.New224,
	"PBKDF2WITHHMACSHA256": sha256.New,
	"PBKDF2WITHHMACSHA384": sha512.New384,
	"PBKDF2WITHHMACSHA512": sha512.New,
}

// Scheme is how a password is encrypted. Each encoded password records its scheme.
type Scheme struct {
	KeyFactory, Cipher  string
	KeyBits, Iterations int
}

// Check returns an error if the scheme is not supported.
func (s Scheme) Check() error {
	switch {
	case keyFactories[strings.ToUpper(s.KeyFactory)] == nil:
		return fmt.Errorf("the key factory %.60q is not supported; use %s", s.KeyFactory, DefaultKeyFactory)
	case !s.uses(CBC) && !s.uses(GCM):
		return fmt.Errorf("the cipher %.60q is not supported; use %s or %s", s.Cipher, CBC, GCM)
	case s.KeyBits != 128 && s.KeyBits != 192 && s.KeyBits != 256:
		return fmt.Errorf("the key length is %d, and must be 128, 192 or 256", s.KeyBits)
	case s.Iterations < 1 || s.Iterations > maxIterations:
		return fmt.Errorf("the iterations are %d, and must be from 1 to %d", s.Iterations, maxIterations)
	}
	return nil
}

func (s Scheme) uses(cipher string) bool { return strings.EqualFold(s.Cipher, cipher) }

func (s Scheme) block(secret string, salt []byte) (cipher.Block, error) {
	if err := s.Check(); err != nil {
		return nil, err
	}
	key, err := pbkdf2.Key(keyFactories[strings.ToUpper(s.KeyFactory)], secret, salt, s.Iterations, s.KeyBits/8)
	if err != nil {
		return nil, err
	}
	return aes.NewCipher(key)
}

// Encode encrypts a password under a secret.
func (s Scheme) Encode(secret, password string) (string, error) {
	salt := random(saltBytes)
	block, err := s.block(secret, salt)
	if err != nil {
		return "", err
	}
	var iv, ciphertext []byte
	var tag string
	if s.uses(GCM) {
		gcm, err := cipher.NewGCM(block)
		if err != nil {
			return "", err
		}
		iv, tag = random(gcmNonceSize), fmt.Sprintf(",authenticationTagLength:%d", 8*gcm.Overhead())
		ciphertext = gcm.Seal(nil, iv, []byte(password), nil)
	} else {
		padding := aes.BlockSize - len(password)%aes.BlockSize
		iv, ciphertext = random(aes.BlockSize), append([]byte(password), bytes.Repeat([]byte{byte(padding)}, padding)...)
		cipher.NewCBCEncrypter(block, iv).CryptBlocks(ciphertext, ciphertext)
	}
	text := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("encryptedPassword:%s,salt:%s,keyLength:%d,cipherAlgorithm:%s,initializationVector:%s,keyFactoryAlgorithm:%s,iterations:%d,passwordLength:%d%s",
		text(ciphertext), text(salt), s.KeyBits, s.Cipher, text(iv), s.KeyFactory, s.Iterations, javaLength(password), tag), nil
}

var errWrongSecret = errors.New("it was encrypted with another secret, or is damaged")

// Decode decrypts a password that Encode or Kafka encrypted.
func Decode(secret, encoded string) (string, error) {
	fields := map[string]string{}
	for item := range strings.SplitSeq(encoded, ",") {
		name, value, _ := strings.Cut(item, ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	var errs []error
	number := func(name string) int {
		n, err := strconv.Atoi(fields[name])
		errs = append(errs, err)
		return n
	}
	binary := func(name string) []byte {
		data, err := base64.StdEncoding.DecodeString(fields[name])
		errs = append(errs, err)
		return data
	}
	scheme := Scheme{fields["keyFactoryAlgorithm"], fields["cipherAlgorithm"], number("keyLength"), number("iterations")}
	salt, iv, ciphertext, length := binary("salt"), binary("initializationVector"), binary("encryptedPassword"), number("passwordLength")
	if errors.Join(errs...) != nil {
		return "", errors.New("it does not have the form of an encrypted password")
	}
	block, err := scheme.block(secret, salt)
	if err != nil {
		return "", err
	}
	decrypt := decryptCBC
	if scheme.uses(GCM) {
		decrypt = decryptGCM
	}
	password, ok := decrypt(block, iv, ciphertext)
	if !ok || !utf8.Valid(password) || javaLength(string(password)) != length {
		return "", errWrongSecret
	}
	return string(password), nil
}

func decryptGCM(block cipher.Block, iv, ciphertext []byte) ([]byte, bool) {
	gcm, err := cipher.NewGCMWithNonceSize(block, len(iv))
	if err != nil {
		return nil, false
	}
	plain, err := gcm.Open(nil, iv, ciphertext, nil)
	return plain, err == nil
}

func decryptCBC(block cipher.Block, iv, text []byte) ([]byte, bool) {
	if len(iv) != aes.BlockSize || len(text) == 0 || len(text)%aes.BlockSize != 0 {
		return nil, false
	}
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(text, text)
	padding := text[len(text)-1]
	plain, padded := bytes.CutSuffix(text, bytes.Repeat([]byte{padding}, int(padding)))
	return plain, padded && padding >= 1 && padding <= aes.BlockSize
}

// javaLength counts UTF-16 code units, as Java's String.length does.
func javaLength(text string) int { return len(utf16.Encode([]rune(text))) }

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // it never fails
	return data
}
