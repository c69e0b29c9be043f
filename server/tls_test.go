package server

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/security/auth/authtest"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

const loopback = "127.0.0.1"

// secretLog fails its test if a broker logs a password. They all end in -secret.
type secretLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *secretLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// securedOptions describe a broker whose only listener has this protocol.
func securedOptions(t testing.TB, protocol string, settings ...string) Options {
	opts, log := testOptions(t), new(secretLog)
	opts.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	t.Cleanup(func() {
		text := log.text.String()
		if t.Failed() || strings.Contains(text, "-secret") || strings.Contains(text, "PRIVATE KEY") {
			t.Errorf("the test failed, or the log holds a secret:\n%s", text)
		}
	})
	opts = with(opts, "listeners="+protocol+"://127.0.0.1:0", "security.inter.broker.protocol="+protocol,
		"connection.failed.authentication.delay.ms=0", "klamm.log.level=debug")
	return with(opts, settings...)
}

func storesOf(authority *authtest.Identity, format string) []string {
	return slices.Concat(authority.Issue("broker", loopback).KeyStore("", format), authority.TrustStore("", format))
}

func connectTLS(t testing.TB, s *Server, config *tls.Config) *rawClient {
	raw := connect(t, s)
	raw.Conn = tls.Client(raw.Conn, config)
	return raw
}

func TestRecordsOfEverySizeRoundTripOverTLS(t *testing.T) {
	authority := authtest.NewAuthority(t)
	for _, format := range []string{"PEM", "PKCS12", "JKS"} {
		s := startBroker(t, securedOptions(t, "SSL", append(storesOf(authority, format), "ssl.client.auth=required")...))
		raw := connectTLS(t, s, authority.ClientConfig(authority.Issue("alice")))
		raw.createTopic("orders", 1)
		for _, size := range []int{1, minSendfileBytes - 100, minSendfileBytes, 64 << 10, 900_001} {
			value := strings.Repeat(fmt.Sprint(size), size)[:size]
			req := fetchRequest("orders", raw.append("orders", plainBatch(value)))
			if values(t, raw.fetch(req).RecordBatches) != value {
				t.Fatalf("%s: a record of %d bytes came back changed", format, size)
			}
		}
	}
}

// principalOf takes a connection through the broker's authentication.
func principalOf(t *testing.T, s *Server, listener string, client func(net.Conn)) (string, error) {
	listening, err := net.Listen("tcp", loopback+":0")
	must(t, err)
	defer listening.Close()
	near, err := net.Dial("tcp", listening.Addr().String())
	must(t, err)
	defer near.Close()
	far, err := listening.Accept()
	must(t, err)

	conn, outcome := &transport.Conn{Listener: listener, Principal: transport.Anonymous}, make(chan error, 1)
	go func() {
		defer far.Close()
		_, _, err := s.api.Authenticate(t.Context(), conn, far)
		outcome <- err
	}()
	client(near)
	err = <-outcome
	return conn.Principal, err
}

func TestThePrincipalComesFromTheClientCertificate(t *testing.T) {
	authority := authtest.NewAuthority(t)
	s := startBroker(t, securedOptions(t, "SSL", append(storesOf(authority, "PEM"),
		"listeners=SSL://127.0.0.1:0,OPTIONAL://127.0.0.1:0,MAPPED://127.0.0.1:0,NONE://127.0.0.1:0",
		"listener.security.protocol.map=SSL:SSL,OPTIONAL:SSL,MAPPED:SSL,NONE:SSL", "ssl.client.auth=required",
		"listener.name.optional.ssl.client.auth=requested", "listener.name.none.ssl.client.auth=none",
		`listener.name.mapped.ssl.principal.mapping.rules=RULE:^CN=(A\w+),.*$/$1/L`)...))
	alice, bob := authority.ClientConfig(authority.Issue("Alice")), authority.ClientConfig(authority.Issue("Bob"))
	nobody, stranger := authority.ClientConfig(), authority.ClientConfig(authtest.NewAuthority(t).Issue("Alice"))
	const refused = ""
	for i, c := range []struct {
		listener string
		client   *tls.Config
		want     string
	}{
		{"SSL", alice, "User:CN=Alice,O=Test"}, {"SSL", nobody, refused}, {"SSL", stranger, refused},
		{"OPTIONAL", bob, "User:CN=Bob,O=Test"}, {"OPTIONAL", nobody, transport.Anonymous}, {"OPTIONAL", stranger, refused},
		{"MAPPED", alice, "User:alice"}, {"MAPPED", bob, refused},
		{"NONE", alice, transport.Anonymous},
	} {
		got, err := principalOf(t, s, c.listener, func(conn net.Conn) {
			_ = tls.Client(conn, c.client).Handshake() // only the broker's result is checked
		})
		if (err != nil) != (c.want == refused) || err == nil && got != c.want {
			t.Errorf("case %d: %s, %v; want %q", i, got, err, c.want)
		}
	}
}

func TestATLSListenerClosesOnPlaintextAndOnSilence(t *testing.T) {
	s := startBroker(t, securedOptions(t, "PLAINTEXT", append(storesOf(authtest.NewAuthority(t), "PEM"),
		"listeners=SSL://127.0.0.1:0,PLAINTEXT://127.0.0.1:0", "klamm.authentication.timeout.ms=50")...))
	connect(t, s).wantClosed()
	raw := connect(t, s)
	raw.send(kmsg.NewPtrApiVersionsRequest())
	raw.wantClosed()
}

func (raw *rawClient) alterBroker(settings ...string) (int16, string) {
	resource := kmsg.NewIncrementalAlterConfigsRequestResource()
	resource.ResourceType, resource.ResourceName = kmsg.ConfigResourceTypeBroker, "0"
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	result := roundTrip[*kmsg.IncrementalAlterConfigsResponse](raw, req).Resources[0]
	if result.ErrorMessage == nil {
		return result.ErrorCode, ""
	}
	return result.ErrorCode, *result.ErrorMessage
}

func wantCertificate(t *testing.T, s *Server, authority, want *authtest.Identity) {
	t.Helper()
	conn := connectTLS(t, s, authority.ClientConfig()).Conn.(*tls.Conn)
	must(t, conn.Handshake())
	equal(t, "the expected certificate is presented", conn.ConnectionState().PeerCertificates[0].Equal(want.Certificate), true)
}

func TestACertificateIsReplacedWithoutARestart(t *testing.T) {
	const prefix = "listener.name.ssl."
	authority := authtest.NewAuthority(t)
	s := startBroker(t, securedOptions(t, "SSL", storesOf(authority, "PEM")...))
	raw := connectTLS(t, s, authority.ClientConfig())

	second := authority.Issue("broker", loopback, "more.example")
	store := second.KeyStore(prefix, "PEM")
	code, _ := raw.alterBroker(store...)
	wantCode(t, code, nil)
	wantCertificate(t, s, authority, second)

	// A file that has changed in place is read when its path is set again.
	third := authority.Issue("broker", loopback, "more.example")
	_, path, _ := strings.Cut(store[0], "=")
	must(t, os.WriteFile(path, []byte(third.KeyPEM()+third.CertificatePEM()), 0o600))
	code, _ = raw.alterBroker(store[0])
	wantCode(t, code, nil)
	wantCertificate(t, s, authority, third)

	another := authtest.NewAuthority(t)
	for cause, settings := range map[string][]string{
		"no such file":            {prefix + "ssl.keystore.location=/missing"},
		"ssl.allow.dn.changes":    authority.Issue("other", loopback, "more.example").KeyStore(prefix, "PEM"),
		"ssl.allow.san.changes":   authority.Issue("broker", loopback).KeyStore(prefix, "PEM"),
		"its own certificate":     another.TrustStore(prefix, "PEM"),
		"trust store in use":      slices.Concat(another.Issue("broker", loopback, "more.example").KeyStore(prefix, "PEM"), another.TrustStore(prefix, "PEM")),
		"password.encoder.secret": third.KeyStore(prefix, "JKS"),
	} {
		if code, message := raw.alterBroker(settings...); code == 0 || !strings.Contains(message, cause) {
			t.Errorf("got %v: %s; want a mention of %q", kerr.ErrorForCode(code), message, cause)
		}
	}
	wantCertificate(t, s, authority, third)
}

func TestStoredPasswordsAreEncryptedAndOutliveAChangeOfSecret(t *testing.T) {
	const prefix = "listener.name.ssl.ssl.keystore."
	authority, tree := authtest.NewAuthority(t), memstore.New()
	env, stored := Environment{Store: tree}, authority.Issue("broker", loopback)
	opts := securedOptions(t, "SSL", slices.Concat(authority.TrustStore("", "PEM"), []string{"ssl.keystore.type=PEM", "password.encoder.secret=first-secret"})...)
	first := authority.Issue("broker", loopback)
	s := startBrokerIn(t, env, with(opts, "ssl.keystore.key="+first.KeyPEM(), "ssl.keystore.certificate.chain="+first.CertificatePEM()))
	raw := connectTLS(t, s, authority.ClientConfig())
	code, _ := raw.alterBroker(prefix+"key="+stored.KeyPEM(), prefix+"certificate.chain="+stored.CertificatePEM())
	wantCode(t, code, nil)

	describe := kmsg.NewPtrDescribeConfigsRequest()
	describe.Version, describe.IncludeSynonyms = 3, true
	describe.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0"}}
	raw.send(describe)
	node, _, err := s.member.Session().Get(t.Context(), znode.BrokerConfigPath(0))
	must(t, err)
	for what, text := range map[string]string{"the description": string(raw.body(describe)), "the znode": string(node), "the settings": fmt.Sprintf("%+v", s.settings.Broker())} {
		if !strings.Contains(text, prefix+"key") || strings.Contains(text, "BEGIN") || strings.Contains(text, "-secret") {
			t.Errorf("%s should name the key and hide it: %q", what, text)
		}
	}

	// From here on, the only key is the stored one.
	for _, secrets := range [][]string{
		{"password.encoder.secret=second-secret", "password.encoder.old.secret=first-secret"},
		{"password.encoder.secret=second-secret"},
	} {
		must(t, s.Close())
		s = startBrokerIn(t, env, with(opts, secrets...))
		wantCertificate(t, s, authority, stored)
	}
}

func BenchmarkFetchOverTLS(b *testing.B) {
	authority := authtest.NewAuthority(b)
	for _, records := range batchSizes {
		b.Run(fmt.Sprint("records=", records), func(b *testing.B) {
			s := startBroker(b, securedOptions(b, "SSL", storesOf(authority, "PEM")...))
			_, fetch, size := dataPath(b, connectTLS(b, s, authority.ClientConfig()), record.None, records)
			measure(b, fetch, size)
		})
	}
}
