// Package zktest runs a real ZooKeeper for tests, alone or as an ensemble, on
// free loopback ports.
//
// It uses Debian's zookeeper package, or the distribution in ZOOKEEPER_HOME.
// A Server's Stop, Restart, Pause and Resume are for one goroutine at a time.
package zktest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// Tick is the server's tickTime. Sessions expire on a tick, and the shortest
// session timeout that it grants is two of them.
const Tick = 100 * time.Millisecond

const (
	debianJar = "/usr/share/java/zookeeper.jar"
	// debianTLSJars are needed for TLS, and missing from debianJar's manifest.
	debianTLSJars = "/usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar:/usr/share/java/netty-transport-native-unix-common.jar"
	// jvmLimit is generous because a JVM starts slowly on a busy machine.
	jvmLimit = 2 * time.Minute
)

// A Server is one ZooKeeper process.
type Server struct {
	Addr string // host:port

	options Options
	dir     string
	process *testenv.Process
}

// Start runs a ZooKeeper until the test ends. If none is installed it skips the
// test, or fails it in strict mode.
func Start(t testing.TB) *Server {
	t.Helper()
	return StartWith(t, Options{})
}

// Options add to a server's usual set-up.
type Options struct {
	// Settings are lines of zoo.cfg.
	Settings []string
	// JavaOptions are arguments of its JVM.
	JavaOptions []string
}

// StartWith is Start for a server with more settings.
func StartWith(t testing.TB, options Options) *Server {
	t.Helper()
	s := newServer(t, options)
	t.Cleanup(s.close)
	s.Restart(t)
	return s
}

func newServer(t testing.TB, options Options) *Server {
	t.Helper()
	testenv.Need(t, missing())
	dir, err := os.MkdirTemp("", "zktest") //nolint:usetesting // A shared server outlives the test.
	if err != nil {
		t.Fatal(err)
	}
	return &Server{Addr: testenv.FreeAddr(t), options: options, dir: dir}
}

// Shared is a ZooKeeper for all the tests of a package, which keep apart by
// chroot. It starts on first use, and TestMain calls Close after m.Run.
// The zero value is ready to use.
type Shared struct {
	once    sync.Once
	server  *Server
	started bool
}

// Get returns the server, skipping or failing the test as Start does.
func (sh *Shared) Get(t testing.TB) *Server {
	t.Helper()
	testenv.Need(t, missing())
	sh.once.Do(func() {
		sh.server = newServer(t, Options{})
		sh.server.Restart(t)
		sh.started = true
	})
	if !sh.started {
		t.Fatal("the shared ZooKeeper failed to start in an earlier test")
	}
	return sh.server
}

// Close stops the server if it was started.
func (sh *Shared) Close() {
	if sh.server != nil {
		sh.server.close()
	}
}

// missing returns the reason why ZooKeeper cannot run here, or nil.
func missing() error {
	if _, err := exec.LookPath("java"); err != nil {
		return errors.New("ZooKeeper needs java, which is not on PATH")
	}
	if jars, _ := filepath.Glob(classPath()); len(jars) == 0 {
		return fmt.Errorf("ZooKeeper is not installed: nothing at %s (Debian's package is zookeeper, or set ZOOKEEPER_HOME)", classPath())
	}
	return nil
}

// Stop kills the server and keeps its data, sessions included.
func (s *Server) Stop() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Restart stops the server if it runs, and starts it again with the same
// address and data. It returns when the server answers.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop()
	if err := s.spawn("org.apache.zookeeper.server.ZooKeeperServerMain"); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(jvmLimit); !s.serving(); {
		if s.process.Wait(20*time.Millisecond) || time.Now().After(deadline) {
			t.Fatalf("ZooKeeper did not start on %s:\n%s", s.Addr, s.process.Output())
		}
	}
}

// Pause freezes the server: connections are accepted and never answered.
func (s *Server) Pause() { s.process.Pause() }

// Resume undoes Pause.
func (s *Server) Resume() { s.process.Resume() }

// Pid returns the id of the server's process.
func (s *Server) Pid() int { return s.process.Pid() }

// close stops the server and removes its data.
func (s *Server) close() {
	s.Stop()
	os.RemoveAll(s.dir)
}

func (s *Server) spawn(mainClass string) error {
	host, port, err := net.SplitHostPort(s.Addr)
	if err != nil {
		return err
	}
	configFile := filepath.Join(s.dir, "zoo.cfg")
	config := strings.Join([]string{
		"dataDir=" + s.dir,
		"clientPortAddress=" + host,
		"clientPort=" + port,
		fmt.Sprint("tickTime=", Tick.Milliseconds()),
		"maxSessionTimeout=600000",
		"maxClientCnxns=0",
		"admin.enableServer=false",
		"forceSync=no", // tests kill the process, never the machine
		"preAllocSize=1024",
		strings.Join(s.options.Settings, "\n"),
	}, "\n")
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		return err
	}
	cmd := java(mainClass, configFile)
	cmd.Args = slices.Insert(cmd.Args, 1, s.options.JavaOptions...)
	s.process, err = testenv.Start(cmd)
	return err
}

func (s *Server) serving() bool { return s.mode() == "standalone" }

// mode asks with "srvr", because the port opens before sessions are granted.
// It is empty unless the server serves.
func (s *Server) mode() string {
	conn, err := net.DialTimeout("tcp", s.Addr, time.Second)
	if err != nil {
		return ""
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return ""
	}
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return ""
	}
	output, _ := io.ReadAll(conn) // partial output is parsed all the same
	_, mode, _ := strings.Cut(string(output), "Mode: ")
	mode, _, _ = strings.Cut(mode, "\n")
	return mode
}

// CLI runs one command of ZooKeeper's own zkCli, such as "ls", "/brokers", and returns
// what it printed, without the connection banner or the final newline. An error, such as
// "Node does not exist: /x", is returned like any output.
func (s *Server) CLI(t testing.TB, args ...string) string {
	t.Helper()
	args = append([]string{"-server", s.Addr, "-waitforconnection"}, args...)
	cli, err := testenv.Start(java("org.apache.zookeeper.ZooKeeperMain", args...))
	if err != nil {
		t.Fatal(err)
	}
	defer cli.Kill()
	if !cli.Wait(jvmLimit) {
		t.Fatalf("zkCli %q did not finish:\n%s", args, cli.Output())
	}
	return strings.TrimSpace(banner.ReplaceAllString(cli.Output(), ""))
}

var banner = regexp.MustCompile(`(?m)^(Connecting to |SLF4J|WATCHER::|WatchedEvent |Picked up ).*\n?`)

// java returns the command for a JVM tuned to start fast and stay small.
func java(mainClass string, args ...string) *exec.Cmd {
	return exec.Command("java", append([]string{
		"-Xms16m", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dzookeeper.jmx.log4j.disable=true",
		"-cp", classPath() + ":" + debianTLSJars, mainClass,
	}, args...)...)
}

func classPath() string {
	if home := os.Getenv("ZOOKEEPER_HOME"); home != "" {
		return filepath.Join(home, "lib", "*")
	}
	return debianJar
}
