package config

import (
	"strings"
	"testing"
)

const (
	clusterFile = "zookeeper.connect=zk:2181\nlog.dirs=/data\n"
	tlsFile     = "listeners=SSL://:1\nsecurity.inter.broker.protocol=SSL\n"
	saslTLSFile = "listeners=SASL_SSL://:1\nsecurity.inter.broker.protocol=SASL_SSL\n"
)

// checkStarts expects each file to be refused with a phrase, or to start if that is empty.
func checkStarts(t *testing.T, files map[string]string) {
	t.Helper()
	for text, want := range files {
		static, _, err := loadFile(t, text)
		if err == nil {
			err = static.CheckStart()
		}
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestABrokerOfAClusterMustBeToldWhereItsDataGoes(t *testing.T) {
	checkStarts(t, map[string]string{
		"zookeeper.connect=zk":                           "or set log.dirs=/tmp/kafka-logs to leave it",
		"zookeeper.connect=zk\nlog.dris=/data":           "log.dirs: must be set",
		"zookeeper.connect=zk\nlog.dir=/data":            "",
		"zookeeper.connect=zk\nlog.dirs=/tmp/kafka-logs": "",
		"num.partitions=1":                               "",
	})
}

func TestSettingsThatMeanAClusterStartNoLoneBroker(t *testing.T) {
	const kraft, unknown = "means a KRaft cluster", "seems to mean a cluster"
	checkStarts(t, map[string]string{
		"node.id=1\ncontroller.quorum.voters=1@a:9093,2@b:9093,3@c:9093": ":2: controller.quorum.voters: " + kraft,
		"node.id=2\ncontroller.quorum.voters=1@localhost:9093":           kraft,
		"controller.quorum.voters=1@a:9093":                              kraft,
		"controller.quorum.bootstrap.servers=a:9093":                     kraft,
		"controller.quorum.bootstrap.servers=[::1]:1,[::1]:2":            kraft,
		"controler.quorum.voters=1@a:9093,2@b:9093":                      unknown,
		"zookeeper.conect=zk":                                            unknown,
		"zookeper.connect=zk":                                            unknown,
		"Zookeeper.Connect=zk":                                           unknown,
		"KAFKA_CFG_ZOOKEEPER_CONNECT=zk":                                 unknown,
		"kafka.zookeeper.connect=zk":                                     unknown,
		"zookeeper.servers=zk":                                           unknown,
		"zk.connect=zk":                                                  unknown,
		"zookeeperConnect=zk":                                            unknown,

		"node.id=1\ncontroller.quorum.voters=1@kafka:9093":          "",
		"controller.quorum.bootstrap.servers=localhost:9093":        "",
		"zookeeper.connect=\nzookeeper.connection.timeout.ms=18000": "",
		"zookeeper.sync.time.ms=2000":                               "",
		clusterFile + "controller.quorum.voters=1@a:9093,2@b:9093":  "",
		clusterFile + "kafka.zookeeper.connect=zk":                  "",
	})
}

func TestSecurityThatIsAskedForIsNeverDropped(t *testing.T) {
	checkStarts(t, map[string]string{
		"listener=SASL_PLAINTEXT://:9092":                                  "did you mean listeners?",
		"cfg.listeners=SSL://:9092":                                        "did you mean listeners?",
		"listener.security.protocols.map=PLAINTEXT:SASL_SSL":               "did you mean listener.security.protocol.map?",
		"authoriser.class.name=" + aclAuthorizer:                           "did you mean authorizer.class.name?",
		"listeners=PLAINTEXT://:1\nssl.enabled=true":                       "every listener is PLAINTEXT",
		"authorizer=simple":                                                "asks for ACLs",
		"security.protocol=SASL_SSL":                                       "every listener is PLAINTEXT",
		"client.passwords=hunter2":                                         "every listener is PLAINTEXT",
		"ssl.keystore.filename=broker.jks":                                 "every listener is PLAINTEXT",
		tlsFile + "ssl.client.auht=required":                               "did you mean ssl.client.auth?",
		tlsFile + "ssl.trustStore.location=/ca":                            "did you mean ssl.truststore.location?",
		tlsFile + "listener.name.SSL.ssl.client.auth=required":             "did you mean listener.name.ssl.ssl.client.auth?",
		saslTLSFile + "listener.name.sasl.ssl.ssl.client.auth=required":    "did you mean listener.name.sasl_ssl.ssl.client.auth?",
		tlsFile + "tls.client.auth=required":                               "ssl.client.auth",
		tlsFile + "ssl.truststore.filename=ca.jks":                         "set ssl.truststore.location or",
		clusterFile + "zookeeper.set.acls=true":                            "did you mean zookeeper.set.acl?",
		clusterFile + "zookeeper.protocol=SSL":                             "set zookeeper.ssl.client.enable or",
		clusterFile + "zookeeper.user=kafka\nzookeeper.password=hunter2\n": "set klamm.jaas.file or",

		// Kafka starts with these, and they ask for nothing that is missing.
		"security.protocol=PLAINTEXT\nssl.client.auht=none":                                   "",
		"confluent.security.event.logger.exporter.kafka.topic.replicas=1":                     "",
		"confluent.metrics.reporter.ssl.truststore.location=/ca":                              "",
		"listeners=PLAINTEXT://:1\nclient.users=user\ntls.type=JKS\ntls.client.auth=required": "",
		"listeners=PLAINTEXT://:1\nsasl.mechanism=PLAIN\nssl.truststore.filename=ca.jks":      "",
		"listener.name.gone.ssl.client.auth=required":                                         "",
		saslTLSFile + "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN":                      "",
		tlsFile + "ssl.client.auth=required\nlistener.name.SSL.ssl.client.auth=required":      "",
		tlsFile + "ssl.truststore.filename=ca.jks\nssl.truststore.location=/etc/kafka/ca.jks": "",
		clusterFile + "zookeeper.protocol=PLAINTEXT":                                          "",
	})
}
