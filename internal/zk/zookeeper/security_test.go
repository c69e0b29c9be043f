package zookeeper

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

// cannedServer is a server whose answers are fixed beforehand.
type cannedServer struct {
	net.Conn
	answers io.Reader
}

func (s cannedServer) Read(p []byte) (int, error) { return s.answers.Read(p) }
func (cannedServer) Write(p []byte) (int, error)  { return len(p), nil }

func FuzzOnlyAServerThatKnowsThePasswordIsAccepted(f *testing.F) {
	answer := func(token string) string { return sized(strings.Repeat("\x00", answerHeaderBytes) + sized(token)) }
	challenge := answer(`realm="zk-sasl-md5",nonce="abc",charset=utf-8,algorithm=md5-sess`)
	for _, answers := range []string{"", answer(""), challenge, challenge + answer("rspauth="), challenge + answer("rspauth=00"), "\xff\xff\xff\xff"} {
		f.Add(answers)
	}
	f.Fuzz(func(t *testing.T, answers string) {
		err := Security{SASL: &Account{"kafka", "hunter2"}}.logIn(cannedServer{answers: strings.NewReader(answers)})
		if !errors.Is(err, errLogin) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	})
}
