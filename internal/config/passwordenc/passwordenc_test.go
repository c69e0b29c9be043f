package passwordenc

import (
	"os"
	"strings"
	"testing"
)

const secret, password = "encoder-secret", "päss🔑word"

func encodedByKafka(t testing.TB) []string {
	data, err := os.ReadFile("testdata/encoded.txt")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(data))
}

func TestDecodeNeedsTheSecretThatKafkaOrKlammEncodedWith(t *testing.T) {
	all := encodedByKafka(t)
	for _, scheme := range []Scheme{{DefaultKeyFactory, CBC, 128, 1024}, {"PBKDF2WithHmacSHA256", GCM, 256, 1024}} {
		encoded, err := scheme.Encode(secret, password)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, encoded)
	}
	for _, encoded := range all {
		if got, err := Decode(secret, encoded); err != nil || got != password {
			t.Errorf("opened %q, %v", got, err)
		}
		if got, err := Decode("another", encoded); err == nil {
			t.Errorf("another secret opened %q", got)
		}
	}
}

func TestUnsupportedSchemeIsNamedInTheError(t *testing.T) {
	for want, scheme := range map[string]Scheme{
		"DES/CBC":    {DefaultKeyFactory, "DES/CBC/PKCS5Padding", 128, 1024},
		"scrypt":     {"scrypt", CBC, 128, 1024},
		"key length": {DefaultKeyFactory, CBC, 64, 1024},
		"iterations": {DefaultKeyFactory, CBC, 128, maxIterations + 1},
	} {
		if _, err := scheme.Encode(secret, password); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, encoded := range encodedByKafka(f) {
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded string) {
		if got, err := Decode(secret, encoded); err != nil && got != "" {
			t.Errorf("a failure gave %q", got)
		}
	})
}
