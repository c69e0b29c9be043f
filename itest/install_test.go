package itest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// build runs a command that may compile for longer than harness.Timeout.
func build(t *testing.T, dir string, env []string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

// installation is a directory of programs, used from a directory elsewhere.
type installation struct {
	t         *testing.T
	bin, work string
}

func (in installation) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(in.bin, program), args...)
	cmd.Dir = in.work
	return cmd
}

func (in installation) run(stdin, program string, args ...string) string {
	in.t.Helper()
	return harness.Output(in.t, stdin, in.command(program, args...))
}

// daemon starts a broker with the given program and arguments, and returns its address.
func (in installation) daemon(program string, args ...string) string {
	in.t.Helper()
	addr := testenv.FreeAddr(in.t)
	output := in.run("", program, append(args, "--override", "listeners=PLAINTEXT://"+addr)...)
	match := regexp.MustCompile(`(?s)is listening on.*process (\d+)`).FindStringSubmatch(output)
	if match == nil {
		in.t.Fatalf("it printed no greeting or process id:\n%s", output)
	}
	pid, _ := strconv.Atoi(match[1])
	process, err := os.FindProcess(pid) // a handle, so that no successor to the pid is hit
	harness.Must(in.t, err)
	in.t.Cleanup(func() { _ = process.Signal(syscall.SIGKILL) })
	return addr
}

func (in installation) roundTrip(addr string) {
	in.t.Helper()
	in.run("hello\n", "klamm", "console-producer", "--bootstrap-server", addr, "--topic", "greetings")
	read := in.run("", "klamm", "console-consumer", "--bootstrap-server", addr, "--topic", "greetings", "--partition", "0", "--offset", "earliest", "--max-messages", "1")
	if !strings.HasPrefix(read, "hello\n") {
		in.t.Errorf("the consumer printed %q", read)
	}
}

func TestKlammRunsWhenInstalledFromAnArchiveAndFromGit(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "these are Klamm's packages")
	_, err := exec.LookPath("git")
	testenv.Need(t, err)
	root, err := filepath.Abs("..")
	harness.Must(t, err)

	dist, name := t.TempDir(), "klamm-1.2.3-"+runtime.GOOS+"-"+runtime.GOARCH
	build(t, root, []string{"DIST=" + dist, "VERSION=1.2.3", "TARGETS=" + runtime.GOOS + "/" + runtime.GOARCH}, "scripts/dist")
	build(t, dist, nil, "tar", "-xzf", name+".tar.gz")
	unpacked := installation{t, filepath.Join(dist, name, "bin"), t.TempDir()}
	if version := unpacked.run("", "klamm", "version"); !strings.Contains(version, "1.2.3") {
		t.Errorf("the version is %q", version)
	}
	addr := unpacked.daemon("kafka-server-start.sh", "-daemon", filepath.Join(dist, name, "config", "standalone.properties"))
	unpacked.roundTrip(addr)
	harness.Equal(t, "topics", unpacked.run("", "kafka-topics.sh", "--bootstrap-server", addr, "--list"), "greetings\n")
	unpacked.run("", "kafka-server-stop.sh")

	if _, err := exec.LookPath("dpkg-deb"); err == nil && runtime.GOOS == "linux" {
		deb := filepath.Join(dist, "klamm_1.2.3_"+runtime.GOARCH+".deb")
		build(t, dist, nil, "dpkg-deb", "--extract", deb, "deb")
		packaged := installation{t, filepath.Join(dist, "deb", "usr", "lib", "klamm", "bin"), t.TempDir()}
		addr := packaged.daemon("kafka-server-start.sh", "-daemon", filepath.Join(dist, "deb", "etc", "klamm", "server.properties"))
		unpacked.roundTrip(addr)
		packaged.run("", "kafka-server-stop.sh")
		wantClosedToOthers(t, filepath.Join(dist, "deb", "etc", "klamm"))
	}

	// A repository of the tree as it is now, committed or not.
	origin, cloned := t.TempDir(), installation{t, t.TempDir(), t.TempDir()}
	build(t, origin, nil, "git", "init", "--bare")
	inOrigin := []string{"GIT_DIR=" + origin, "GIT_WORK_TREE=" + root}
	build(t, root, inOrigin, "git", "add", "--all")
	build(t, root, inOrigin, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--no-verify", "-m", "The tree")
	build(t, dist, nil, "git", "clone", "file://"+origin, "clone")
	build(t, filepath.Join(dist, "clone"), []string{"GOBIN=" + cloned.bin, "CGO_ENABLED=0"}, "go", "install", "-trimpath", "./cmd/klamm")
	addr = cloned.daemon("klamm", "server", "-daemon")
	cloned.roundTrip(addr)
	cloned.run("", "klamm", "server", "stop")
}

// wantClosedToOthers checks the mode of dir and of everything in it.
func wantClosedToOthers(t *testing.T, dir string) {
	t.Helper()
	harness.Must(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Mode()&0o007 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestOtherUsersCanReadNothingThatABrokerCreates(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "Kafka leaves this to the umask")
	in := linkScripts(t)
	in.roundTrip(in.daemon("klamm", "server", "-daemon", "server.properties", "--override", "klamm.state.change.log=logs/state-change.log"))
	in.run("", "klamm", "server", "stop")
	wantClosedToOthers(t, filepath.Join(in.work, "data"))
	wantClosedToOthers(t, filepath.Join(in.work, "logs"))
}

func linkScripts(t *testing.T) installation {
	in := installation{t, t.TempDir(), t.TempDir()}
	for script := range strings.FieldsSeq("klamm kafka-server-start.sh kafka-server-stop.sh") {
		harness.Must(t, os.Symlink(harness.Binary(t), filepath.Join(in.bin, script)))
	}
	harness.Must(t, os.WriteFile(filepath.Join(in.work, "server.properties"), []byte("log.dirs=data\n"), 0o600))
	return in
}

func TestDaemonPrintsBannerAndLogsOnlyJSON(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "it has no JSON log")
	in := linkScripts(t)
	addr := in.daemon("klamm", "server", "-daemon", "server.properties", "--override", "klamm.log.format=json")
	in.run("", "klamm", "server", "stop", "--node-id", "0")
	log, err := os.ReadFile(filepath.Join(in.work, "logs", "server.log"))
	harness.Must(t, err)
	for line := range bytes.Lines(log) {
		if !json.Valid(line) {
			t.Errorf("the log has the line %q", line)
		}
	}
	if !harness.HasLine(string(log), "started", addr, "http://127.0.0.1:") || !harness.HasLine(string(log), "stopped") {
		t.Errorf("the log lacks the start or the stop:\n%s", log)
	}
}

func TestTheStopScriptEndsOnlyItsOwnInstallationsBroker(t *testing.T) {
	t.Parallel()
	harness.OnlyKlamm(t, "Kafka's script stops every broker on the machine")
	ours, theirs := linkScripts(t), linkScripts(t)
	ourAddr := ours.daemon("kafka-server-start.sh", "-daemon", "server.properties")
	theirAddr := theirs.daemon("kafka-server-start.sh", "-daemon", "server.properties")
	ours.roundTrip(ourAddr)

	// A daemon that cannot start says why on the terminal.
	output, status := harness.Run(t, ours.command("kafka-server-start.sh", "-daemon", "server.properties", "--override", "listeners=PLAINTEXT://"+ourAddr))
	if status == 0 || !strings.Contains(output, "in use") {
		t.Errorf("a second broker on the port gave status %d:\n%s", status, output)
	}
	if output, status := harness.Run(t, ours.command("kafka-server-stop.sh", "--node-id=7")); status == 0 {
		t.Errorf("stopping a broker that is not there printed:\n%s", output)
	}

	ours.run("", "kafka-server-stop.sh")
	_, err := os.Stat(filepath.Join(ours.work, "data", ".kafka_cleanshutdown"))
	harness.Must(t, err)
	theirs.roundTrip(theirAddr)
	if output, status := harness.Run(t, ours.command("kafka-server-stop.sh")); status == 0 {
		t.Errorf("stopping twice printed:\n%s", output)
	}
	theirs.run("", "klamm", "server", "stop", "server.properties")
}
