package acceptance

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// selfSigned returns a key and its certificate for the loopback address, as PEM.
func selfSigned(t *testing.T) (key, certificate string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded})), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))
}

func TestCommandsLogInOverTLSAndExplainWrongSettings(t *testing.T) {
	t.Parallel()
	tc, secured := newCluster(t), testenv.FreeAddr(t)
	tc.addrs[0] = testenv.FreeAddr(t)
	key, certificate := selfSigned(t)
	const module = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	tc.start(0, "listeners=PLAINTEXT://"+tc.addrs[0]+",SASL_SSL://"+secured,
		"ssl.keystore.type=PEM", "ssl.keystore.location="+tc.file("broker.pem", key+certificate), "sasl.enabled.mechanisms=PLAIN",
		"listener.name.sasl_ssl.plain.sasl.jaas.config="+module+`user_alice="made-up";`)
	login := "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=" + module + `username="alice" password="made-up";` + "\n"
	trust := "ssl.truststore.type=PEM\nssl.truststore.location=" + tc.file("trusted.pem", certificate) + "\n"
	run := func(stdin, line, settings string) result {
		return runProgram("klamm", stdin, append(words(line), tc.file("client.properties", settings), "--bootstrap-server", secured)...)
	}

	must(t, run("", "topics --create --topic orders --command-config", login+trust).expect(0, "Created topic orders."))
	must(t, run("hello\n", "console-producer --topic orders --producer.config", login+trust).expect(0))
	must(t, run("", readAll+"--topic orders --max-messages 1 --consumer.config", login+trust).expect(0, "hello\n"))
	must(t, run("", "producer-perf-test --topic orders --num-records 9 --record-size 1 --throughput -1 --producer.config", login+trust).expect(0, "9 records sent"))
	must(t, run("", "consumer-perf-test --topic orders --messages 10 --json --consumer.config", login+trust).expect(0, `"records":10,`))

	const list = "topics --list --command-config"
	must(t, run("", list, login).expectError("the ssl.* settings"))
	must(t, run("", list, "").expectError("security.protocol matches its listener"))
	must(t, run("", list, login+trust+"sasl.jaas.config="+module+`username="alice" password="other";`).expectError("check the user name and password"))
}
