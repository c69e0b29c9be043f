// Package testenv gives tests what they need of the machine: installed
// programs, loopback ports, and child processes that cannot outlive them.
package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
)

// StrictVariable names the environment variable that, when 1, turns a missing
// prerequisite from a skip into a failure. "make test" sets it.
const StrictVariable = "KLAMM_TEST_STRICT"

// Need skips the test if missing, the reason why a prerequisite is absent, is
// not nil. In strict mode it fails the test instead.
func Need(t testing.TB, missing error) {
	t.Helper()
	if missing == nil {
		return
	}
	if os.Getenv(StrictVariable) == "1" {
		t.Fatalf("%v", missing)
	}
	reason := fmt.Sprintf("%v; \"make test\" installs it", missing)
	if _, announcedBefore := announced.LoadOrStore(reason, true); !announcedBefore && !testing.Verbose() {
		announce("skipping tests: " + reason)
	}
	t.Skip(reason)
}

// announced holds the reasons for skipping that the user has been told.
var announced sync.Map

// announce prints past "go test", which hides the output of a passing package.
func announce(line string) {
	out, err := os.OpenFile(userOutput(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return // -v still shows it
	}
	defer out.Close()
	fmt.Fprintln(out, line)
}

// Ports come from below the range that kernels give to outgoing connections,
// so that none is taken while its server restarts.
const (
	firstPort = 12000
	portCount = 20000
	portTries = 200
)

// reservations keeps the sockets that mark ports as taken from being collected.
var reservations struct {
	sync.Mutex
	held []net.PacketConn
}

// FreeAddr returns a loopback address that nothing listens on. No other call
// returns it while this process lives, in this test binary or another: the UDP
// port of the same number serves as a machine-wide lock.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var lastErr error
	for range portTries {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		if lastErr = reserve(addr); lastErr == nil {
			return addr
		}
	}
	t.Fatalf("no free loopback port in %d tries: %v", portTries, lastErr)
	return ""
}

func reserve(addr string) error {
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	probe, err := net.Listen("tcp", addr)
	if err != nil {
		lock.Close()
		return err
	}
	reservations.Lock()
	defer reservations.Unlock()
	reservations.held = append(reservations.held, lock)
	return probe.Close()
}
