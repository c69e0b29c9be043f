package harness

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-mq/klamm/internal/security/auth/authtest"
	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/internal/testing/zktest"
)

// Secured is a cluster in which everything is encrypted and authenticated:
//
//   - Clients and brokers use the listener SECURE, with SASL_SSL. Brokers log in
//     with PLAIN as "broker", and must do so again every two seconds.
//   - The controller uses the listener CONTROL, with mutual TLS.
//   - ZooKeeper is reached over mutual TLS, with a DIGEST-MD5 login as "kafka",
//     and the nodes get ACLs.
//   - Brokers and "admin" are super users, and other users need Allow.
//
// Each broker's Addr stays PLAINTEXT, for the harness alone. Znodes is nil.
type Secured struct {
	*Cluster
	Authority *authtest.Identity
	// SecureAddrs has the address of each broker's listener SECURE.
	SecureAddrs []string
}

// NewSecured returns a cluster whose brokers have not been started.
func NewSecured(t testing.TB, options Options) *Secured {
	t.Helper()
	s := &Secured{Cluster: &Cluster{t: t, Chroot: "/kafka"}, Authority: authtest.NewAuthority(t)}
	s.servers = []string{s.startZooKeeper()}
	jaasFile := authtest.File(t, fmt.Sprintf("KafkaServer {\n%s\n%s\n};\n%s", authtest.PlainModule("broker", "admin"),
		"org.apache.kafka.common.security.scram.ScramLoginModule required;", ZooKeeperLogin(authtest.Password("kafka"))))

	options.Session = 2 * Timeout
	for id := range options.Brokers {
		b := s.newBroker(int32(id), options)
		b.JAASFile = jaasFile
		s.Brokers, s.SecureAddrs = append(s.Brokers, b), append(s.SecureAddrs, testenv.FreeAddr(t))
		format := []string{"JKS", "PKCS12", "PEM"}[id%3]
		own := s.Authority.Issue("broker", "127.0.0.1")
		b.Set(slices.Concat(
			own.KeyStore("", format), s.Authority.TrustStore("", format),
			own.KeyStore("zookeeper.", format), s.Authority.TrustStore("zookeeper.", format),
		)...)
		b.Set(
			fmt.Sprintf("listeners=PLAINTEXT://%s,SECURE://%s,CONTROL://%s", b.Addr, s.SecureAddrs[id], testenv.FreeAddr(t)),
			"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROL:SSL",
			"inter.broker.listener.name=SECURE",
			"control.plane.listener.name=CONTROL",
			"listener.name.control.ssl.client.auth=required",
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
			"sasl.mechanism.inter.broker.protocol=PLAIN",
			"listener.name.secure.plain.connections.max.reauth.ms=2000",
			"authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
			"super.users=User:broker;User:CN=broker,O=Test;User:admin;User:ANONYMOUS",
			"password.encoder.secret=encoder-secret",
			"zookeeper.ssl.client.enable=true",
			"zookeeper.clientCnxnSocket=org.apache.zookeeper.ClientCnxnSocketNetty",
			"zookeeper.set.acl=true",
		)
	}
	return s
}

const digestModule = "org.apache.zookeeper.server.auth.DigestLoginModule required"

// ZooKeeperLogin returns the section of a JAAS file that logs in as "kafka".
func ZooKeeperLogin(password string) string {
	return fmt.Sprintf(`Client { %s username="kafka" password=%q; };`, digestModule, password)
}

// startZooKeeper returns its TLS address. Its Addr stays open, and has no TLS.
func (s *Secured) startZooKeeper() string {
	addr := testenv.FreeAddr(s.t)
	host, port, _ := net.SplitHostPort(addr)
	// Java's client can verify the name that it looks up for the address.
	identity := s.Authority.Issue("zookeeper", host, "localhost")
	stores := slices.Concat(identity.KeyStore("", "PKCS12"), s.Authority.TrustStore("", "PKCS12"))
	logins := fmt.Sprintf(`Server { %s user_kafka=%q; };`, digestModule, authtest.Password("kafka"))
	s.ZooKeeper = zktest.StartWith(s.t, zktest.Options{
		JavaOptions: []string{jaasOption(authtest.File(s.t, logins))},
		Settings: []string{
			"secureClientPortAddress=" + host, "secureClientPort=" + port,
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
			strings.NewReplacer("ssl.keystore.", "ssl.keyStore.", "ssl.truststore.", "ssl.trustStore.").Replace(strings.Join(stores, "\n")),
		},
	})
	return addr
}

func jaasOption(file string) string { return "-Djava.security.auth.login.config=" + file }

// Tool returns a klamm command that has the brokers' JAAS file.
func (s *Secured) Tool(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(s.t), args...)
	cmd.Env = append(cmd.Environ(), "KAFKA_OPTS="+jaasOption(s.Brokers[0].JAASFile))
	return cmd
}

// ClientAs returns a franz-go client of the listener SECURE, by way of one
// broker. It is closed when the test ends.
func (s *Secured) ClientAs(login sasl.Mechanism, seed *Broker, options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.SecureAddrs[seed.ID]), kgo.DialTLSConfig(s.Authority.ClientConfig()), kgo.SASL(login))...)
	Must(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// Admin returns a client that has logged in with PLAIN.
func (s *Secured) Admin() *kadm.Client {
	return kadm.NewClient(s.ClientAs(plain.Auth{User: "admin", Pass: authtest.Password("admin")}.AsMechanism(), s.Up()[0]))
}

// AddUser stores a SCRAM credential, and waits until every broker accepts login.
func (s *Secured) AddUser(user string, mechanism kadm.ScramMechanism, login sasl.Mechanism) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), Timeout)
	defer cancel()
	altered, err := s.Admin().AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: authtest.Password(user)}})
	Must(s.t, err)
	Must(s.t, altered.Error())
	for _, b := range s.Up() {
		client := s.ClientAs(login, b)
		Await(s.t, fmt.Sprint(b, " to know ", user), func() error { return client.Ping(ctx) })
	}
}

// Allow lets a user use every topic and group, and waits until all brokers agree.
func (s *Secured) Allow(user string, login sasl.Mechanism) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), Timeout)
	defer cancel()
	// Groups come first, so that a broker that shows the topics knows of both.
	for _, acls := range []*kadm.ACLBuilder{kadm.NewACLs().Groups("*"), kadm.NewACLs().Topics("*")} {
		created, err := s.Admin().CreateACLs(ctx, acls.ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:"+user).Operations(kadm.OpAll))
		Must(s.t, err)
		Must(s.t, created[0].Err)
	}
	for _, b := range s.Up() {
		seed := s.ClientAs(login, b).SeedBrokers()[0]
		Await(s.t, fmt.Sprint(b, " to show topics to ", user), func() error {
			resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, seed)
			if err != nil {
				return err
			}
			return Same(len(resp.Topics) > 0, true)
		})
	}
}

// AwaitCertificate waits until a broker's listener SECURE presents an identity.
func (s *Secured) AwaitCertificate(b *Broker, want *authtest.Identity) {
	s.t.Helper()
	Await(s.t, b.String()+" to present its new certificate", func() error {
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: Timeout}, "tcp", s.SecureAddrs[b.ID], s.Authority.ClientConfig())
		if err != nil {
			return err
		}
		defer conn.Close()
		return Same(conn.ConnectionState().PeerCertificates[0].SerialNumber.String(), want.Certificate.SerialNumber.String())
	})
}
