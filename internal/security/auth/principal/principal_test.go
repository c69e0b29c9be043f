package principal

import (
	"encoding/hex"
	"strings"
	"testing"
)

// awkwardSubject is from a certificate that OpenSSL made.
const awkwardSubject = "30819631133011060a0992268993f22c64011916036f7267310b300906035504061302444531133011060355040a0c0a41636d652c20496e632e311e300a060355" +
	"040b0c03613d623010060a0992268993f22c6401010c027531311e301c06092a864886f70d010901160f6f7073406578616d706c652e6f7267310a300806035504051301373111300f06035504030c085a6fc3ab20233120"

func TestANameIsSpelledAsJavaSpellsIt(t *testing.T) {
	const fromJava = `CN=Zoë \#1\ ,2.5.4.5=#130137,1.2.840.113549.1.9.1=#160f6f7073406578616d706c652e6f7267,OU=a\=b+UID=u1,O=Acme\, Inc.,C=DE,DC=org`
	subject, _ := hex.DecodeString(awkwardSubject)
	if got, err := DistinguishedName(subject); err != nil || got != fromJava {
		t.Errorf("got  %s, %v\nwant %s", got, err, fromJava)
	}
}

func TestABMPStringIsUTF16(t *testing.T) {
	subject, _ := hex.DecodeString("3011310f300d06035504031e06005a00eb20ac")
	if got, err := DistinguishedName(subject); err != nil || got != "CN=Zë€" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestTheFirstRuleThatMatchesRewritesTheName(t *testing.T) {
	const name = "CN=Billing/EU,OU=Apps,O=Acme"
	for text, want := range map[string]string{
		`DEFAULT`:                             name,
		`RULE:^CN=(.*?),.*$/$1/`:              "Billing/EU",
		`RULE:CN=(.*?),OU=(.*?),.*/$1@$2/L`:   "billing/eu@apps",
		`RULE:^CN=(\w+)\/(\w+).*$/$2\/$1x/U`:  "EU/BILLINGX",
		`RULE:CN=Billing/x/, DEFAULT`:         name,
		` RULE:a{1,2}/x/ ,, RULE:^.*$/all/, `: "all",
		`RULE:^CN=(\w+).*$/$12 $7 \$1/`:       "Billing2 $7 $1",
		`RULE:^CN=(?<n>\w+).*$/${n}/`:         "Billing",
	} {
		rules, err := ParseRules(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got, err := rules.Apply(name); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestANameThatNoRuleMatchesIsRefused(t *testing.T) {
	rules, _ := ParseRules(`RULE:^CN=(\w+),OU=Apps$/$1/`)
	if user, err := rules.Apply("CN=a,OU=Apps\n"); err == nil {
		t.Errorf("got user %q", user)
	}
}

func TestABadRuleSaysWhy(t *testing.T) {
	for text, want := range map[string]string{
		`default`: "expected DEFAULT", `RULE:a/b`: "expected DEFAULT", `RULE:a/b/LU`: "expected DEFAULT", `RULE:(?!a).*/b/`: "look-around",
	} {
		if _, err := ParseRules(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add(`RULE:^CN=(.*?),OU=(.*)$/$1@$2\$/L,DEFAULT`, "CN=a,OU=b")
	f.Fuzz(func(t *testing.T, text, name string) {
		if rules, err := ParseRules(text + ",DEFAULT"); err == nil {
			if _, err := rules.Apply(name); err != nil {
				t.Errorf("DEFAULT did not match: %v", err)
			}
		}
	})
}

func FuzzDistinguishedName(f *testing.F) {
	subject, _ := hex.DecodeString(awkwardSubject)
	f.Add(subject)
	f.Fuzz(func(t *testing.T, subject []byte) {
		if name, _ := DistinguishedName(subject); strings.Contains(name, "\x00") {
			t.Errorf("%q is not escaped", name)
		}
	})
}
