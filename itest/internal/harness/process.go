package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// logTail is how many lines of each process a failed test prints.
const logTail = 80

var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: |goroutine \d+ \[running\])`)

// Spawn starts cmd and kills it when the test ends. A data race or a panic in
// it fails the test. If the test fails, the end of its output is printed, and
// all of it is kept under "go test -artifacts".
func Spawn(t testing.TB, name string, cmd *exec.Cmd) *testenv.Process {
	t.Helper()
	return spawn(t, name, cmd, true)
}

func spawn(t testing.TB, name string, cmd *exec.Cmd, printTail bool) *testenv.Process {
	t.Helper()
	// The race detector would otherwise delay every exit by a second.
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	artifacts := t.ArtifactDir()
	process, err := testenv.Start(cmd)
	Must(t, err)
	t.Cleanup(func() {
		process.Kill()
		output := process.Output()
		if at := crashReport.FindStringIndex(output); at != nil {
			t.Errorf("%s raced or crashed:\n%s", name, head(output[at[0]:], 2*logTail))
		}
		if t.Failed() && printTail {
			t.Logf("the end of the output of %s:\n%s", name, tail(output, logTail))
		}
		if t.Failed() {
			file := fmt.Sprintf("%s-%d.log", strings.ReplaceAll(name, " ", "-"), process.Pid())
			Must(t, os.WriteFile(filepath.Join(artifacts, file), []byte(output), 0o600))
		}
	})
	return process
}

// Run runs cmd to its end and returns its output and exit status.
func Run(t testing.TB, cmd *exec.Cmd) (output string, status int) {
	t.Helper()
	process := Spawn(t, filepath.Base(cmd.Path), cmd)
	if !process.Wait(Timeout) {
		t.Fatalf("%s is still running after %v", cmd, Timeout)
	}
	return process.Output(), process.ExitCode()
}

// Output runs cmd with stdin, and returns its output if it succeeds.
func Output(t testing.TB, stdin string, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Stdin = strings.NewReader(stdin)
	output, status := Run(t, cmd)
	if status != 0 {
		t.Fatalf("%s exited with status %d", cmd, status)
	}
	return output
}

// Kcat returns a kcat command that bootstraps from addr.
func Kcat(t testing.TB, addr string, args ...string) *exec.Cmd {
	t.Helper()
	_, err := exec.LookPath("kcat")
	testenv.Need(t, err)
	return exec.Command("kcat", append([]string{"-b", addr}, args...)...)
}

// Python returns a command for an interpreter that can import library.
// Debian's packages serve /usr/bin/python3, which need not be first on PATH.
func Python(t testing.TB, library string, args ...string) *exec.Cmd {
	t.Helper()
	for _, python := range []string{"/usr/bin/python3", "python3"} {
		if exec.Command(python, "-c", "import "+library).Run() == nil {
			return exec.Command(python, args...)
		}
	}
	testenv.Need(t, fmt.Errorf("no python3 can import %s", library))
	return nil
}

// KafkaCommand returns the command that runs a main class of the Apache Kafka
// in KAFKA_HOME, in a JVM that starts fast and stays small.
func KafkaCommand(t testing.TB, mainClass string, args ...string) *exec.Cmd {
	t.Helper()
	home := os.Getenv("KAFKA_HOME")
	if home == "" {
		t.Fatal("this test runs Apache Kafka 3.9: set KAFKA_HOME to a distribution of it")
	}
	logging := filepath.Join(t.TempDir(), "log4j.properties")
	Must(t, os.WriteFile(logging, []byte(kafkaLogging), 0o600))
	jvm := []string{
		"-Xms64m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dlog4j.configuration=file:" + logging, "-cp", filepath.Join(home, "libs", "*"),
	}
	jvm = append(jvm, strings.Fields(os.Getenv("KAFKA_OPTS"))...)
	return exec.Command("java", append(append(jvm, mainClass), args...)...)
}

const kafkaLogging = `log4j.rootLogger=WARN, stderr
log4j.logger.kafka=INFO
log4j.logger.state.change.logger=INFO
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.Target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=[%d] %p %m (%c)%n
`

func head(text string, lines int) string {
	all := strings.SplitAfter(text, "\n")
	return strings.Join(all[:min(lines, len(all))], "")
}

func tail(text string, lines int) string {
	all := strings.SplitAfter(text, "\n")
	return strings.Join(all[max(0, len(all)-lines):], "")
}
