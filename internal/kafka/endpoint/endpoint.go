// Package endpoint has the address of a listener, and Kafka's security protocols.
// It takes no locks.
package endpoint

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

// SecurityProtocol is numbered as in UpdateMetadata.
type SecurityProtocol int16

// Kafka's security protocols.
const (
	Plaintext SecurityProtocol = iota
	SSL
	SASLPlaintext
	SASLSSL
)

var securityProtocolNames = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// ParseSecurityProtocol reads a protocol's name, in any case.
func ParseSecurityProtocol(name string) (SecurityProtocol, error) {
	i := slices.Index(securityProtocolNames, strings.ToUpper(name))
	if i < 0 {
		return 0, fmt.Errorf("%q is not one of the security protocols %s", name, strings.Join(securityProtocolNames, ", "))
	}
	return SecurityProtocol(i), nil
}

func (p SecurityProtocol) String() string {
	if p < Plaintext || p > SASLSSL {
		return strconv.Itoa(int(p))
	}
	return securityProtocolNames[p]
}

// UsesTLS reports whether connections are encrypted.
func (p SecurityProtocol) UsesTLS() bool { return p == SSL || p == SASLSSL }

// UsesSASL reports whether clients must log in.
func (p SecurityProtocol) UsesSASL() bool { return p == SASLPlaintext || p == SASLSSL }

// Endpoint is one advertised listener.
type Endpoint struct {
	// Listener is the listener's name, in upper case.
	Listener string
	Host     string
	Port     int32
	Protocol SecurityProtocol
}

// Address returns host:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

func (e Endpoint) String() string { return e.Listener + "://" + e.Address() }
