package znode

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
)

// As Apache Kafka 3.9 wrote them.
const (
	kafkaRegistration = `{"features":{},"listener_security_protocol_map":{"PLAINTEXT":"PLAINTEXT"},"endpoints":["PLAINTEXT://127.0.0.1:23290"],"jmx_port":-1,"port":23290,"host":"127.0.0.1","version":5,"timestamp":"1798173250630"}`
	kafkaClusterID    = `{"version":"1","id":"-4VMvJu8RGKd0sdQB6MZaA"}`
)

func TestRegistrationBytes(t *testing.T) {
	for want, r := range map[string]Registration{
		kafkaRegistration: {Endpoints: []endpoint.Endpoint{{Listener: "PLAINTEXT", Host: "127.0.0.1", Port: 23290, Protocol: endpoint.Plaintext}}, Timestamp: 1798173250630},
		`{"features":{},"listener_security_protocol_map":{"OUT":"SASL_SSL","IN":"SSL"},"endpoints":["OUT://[::1]:1","IN://b:2"],"rack":"<\"ü\">","jmx_port":-1,"port":-1,"host":null,"version":5,"timestamp":"7"}`: {
			Endpoints: []endpoint.Endpoint{{Listener: "OUT", Host: "::1", Port: 1, Protocol: endpoint.SASLSSL}, {Listener: "IN", Host: "b", Port: 2, Protocol: endpoint.SSL}}, Rack: `<"ü">`, Timestamp: 7,
		},
	} {
		if got := string(r.Encode()); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		if got, err := DecodeRegistration([]byte(want)); err != nil || !cmp.Equal(got, r) {
			t.Errorf("%s read as %+v, %v", want, got, err)
		}
	}
}

func TestEveryRegistrationVersionIsRead(t *testing.T) {
	plain, ssl := endpoint.Endpoint{Listener: "PLAINTEXT", Host: "h", Port: 1, Protocol: endpoint.Plaintext}, endpoint.Endpoint{Listener: "SSL", Host: "h", Port: 2, Protocol: endpoint.SSL}
	for data, want := range map[string]Registration{
		`{"version":1,"host":"h","port":1,"jmx_port":9,"timestamp":"5"}`:                                                  {Endpoints: []endpoint.Endpoint{plain}, Timestamp: 5},
		`{"version":2,"host":"x","port":9,"endpoints":["PLAINTEXT://h:1","SSL://h:2"],"timestamp":5}`:                     {Endpoints: []endpoint.Endpoint{plain, ssl}, Timestamp: 5},
		`{"version":3,"host":null,"port":-1,"endpoints":["ssl://h:2"],"rack":"r","timestamp":"?"}`:                        {Endpoints: []endpoint.Endpoint{ssl}, Rack: "r"},
		`{"version":4,"endpoints":["SSL://h:1"],"listener_security_protocol_map":{"SSL":"PLAINTEXT"},"rack":null}`:        {Endpoints: []endpoint.Endpoint{{Listener: "SSL", Host: "h", Port: 1, Protocol: endpoint.Plaintext}}},
		`{"version":6,"endpoints":["PLAINTEXT://h:1"],"features":{"f":{"min_version":1,"max_version":3}},"later":[true]}`: {Endpoints: []endpoint.Endpoint{plain}},
	} {
		if got, err := DecodeRegistration([]byte(data)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s read as %+v, %v", data, got, err)
		}
	}
}

func TestBadRegistrationNamesTheCause(t *testing.T) {
	for data, cause := range map[string]string{
		``:                                       "not a broker registration",
		`{}`:                                     "version",
		`{"version":1}`:                          "no host",
		`{"version":5}`:                          "no endpoints",
		`{"version":2,"endpoints":["h:1"]}`:      "LISTENER://host:port",
		`{"version":2,"endpoints":["SSL://h"]}`:  "LISTENER://host:port",
		`{"version":2,"endpoints":["IN://h:1"]}`: "security protocols",
		`{"version":4,"endpoints":["SSL://h:1"],"listener_security_protocol_map":{}}`: "not in listener_security_protocol_map",
	} {
		if _, err := DecodeRegistration([]byte(data)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", data, err, cause)
		}
	}
}

func TestClusterIDAndLogDirEventBytes(t *testing.T) {
	if id, err := DecodeClusterID([]byte(kafkaClusterID)); err != nil || string(EncodeClusterID(id)) != kafkaClusterID {
		t.Errorf("cluster id %q, %v", id, err)
	}
	const event = `{"version":1,"broker":3,"event":1}`
	if id, err := DecodeLogDirEvent([]byte(event)); err != nil || string(EncodeLogDirEvent(id)) != event {
		t.Errorf("event of broker %d, %v", id, err)
	}
	for _, data := range []string{"", "{}", "null", `{"id":1,"broker":"x"}`} {
		_, idErr := DecodeClusterID([]byte(data))
		if _, eventErr := DecodeLogDirEvent([]byte(data)); idErr == nil || eventErr == nil {
			t.Errorf("%q: got %v and %v", data, idErr, eventErr)
		}
	}
}

func FuzzDecodeRegistration(f *testing.F) {
	f.Add([]byte(kafkaRegistration))
	f.Add([]byte(`{"version":1,"host":"::1","port":1}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := DecodeRegistration(data)
		if err != nil {
			return
		}
		if again, err := DecodeRegistration(r.Encode()); err != nil || !cmp.Equal(again, r) {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}

func FuzzDecodeClusterID(f *testing.F) {
	f.Add([]byte(kafkaClusterID))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id, err := DecodeClusterID(data); err == nil {
			if again, err := DecodeClusterID(EncodeClusterID(id)); err != nil || again != id {
				t.Errorf("%q came back as %q, %v", id, again, err)
			}
		}
	})
}

func FuzzDecodeLogDirEvent(f *testing.F) {
	f.Add(EncodeLogDirEvent(3))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id, err := DecodeLogDirEvent(data); err == nil {
			if again, err := DecodeLogDirEvent(EncodeLogDirEvent(id)); err != nil || again != id {
				t.Errorf("%d came back as %d, %v", id, again, err)
			}
		}
	})
}
