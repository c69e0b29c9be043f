package passwordenc

import (
	"os"
	"strings"
	"testing"
)

const secret, password = "encoder-secret", "päss🔑word"

func sealedByKafka(t testing.TB) []string {
	data, err := os.ReadFile("testdata/sealed.txt")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(data))
}

func TestOnlyTheSecretOpensWhatKafkaOrKlammSealed(t *testing.T) {
	all := sealedByKafka(t)
	for _, scheme := range []Scheme{{DefaultKeyFactory, CBC, 128, 1024}, {"PBKDF2WithHmacSHA256", GCM, 256, 1024}} {
		sealed, err := scheme.Seal(secret, password)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, sealed)
	}
	for _, sealed := range all {
		if got, err := Open(secret, sealed); err != nil || got != password {
			t.Errorf("opened %q, %v", got, err)
		}
		if got, err := Open("another", sealed); err == nil {
			t.Errorf("another secret opened %q", got)
		}
	}
}

func TestASchemeThatWeLackIsNamed(t *testing.T) {
	for want, scheme := range map[string]Scheme{
		"DES/CBC":    {DefaultKeyFactory, "DES/CBC/PKCS5Padding", 128, 1024},
		"scrypt":     {"scrypt", CBC, 128, 1024},
		"key length": {DefaultKeyFactory, CBC, 64, 1024},
		"iterations": {DefaultKeyFactory, CBC, 128, maxIterations + 1},
	} {
		if _, err := scheme.Seal(secret, password); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	for _, sealed := range sealedByKafka(f) {
		f.Add(sealed)
	}
	f.Fuzz(func(t *testing.T, sealed string) {
		if got, err := Open(secret, sealed); err != nil && got != "" {
			t.Errorf("a failure gave %q", got)
		}
	})
}
