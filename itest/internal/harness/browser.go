package harness

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/testing/testenv"
)

// A Browser is a tab of headless Chromium, driven over its DevTools pipe.
type Browser struct {
	// Errors are the page's exceptions and the browser's errors so far, such as a breach
	// of the content security policy. Requests are the URLs it asked for.
	Errors, Requests []string

	t         testing.TB
	commands  *os.File
	responses *os.File
	buffered  *bufio.Reader
	lastID    int
	sessionID string
}

type object = map[string]any

// StartBrowser runs KLAMM_TEST_CHROMIUM, or else chromium, until the test ends.
// It can reach nothing but 127.0.0.1.
func StartBrowser(t testing.TB) *Browser {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("KLAMM_TEST_CHROMIUM"), "chromium"))
	testenv.Need(t, err)
	// Its child processes may keep writing there for a moment, which would fail
	// t.TempDir's cleanup.
	profile, err := os.MkdirTemp("", "klamm-chromium") //nolint:usetesting // See above.
	Must(t, err)
	t.Cleanup(func() { os.RemoveAll(profile) })
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--hide-scrollbars", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	b := &Browser{t: t}
	theirCommands, commands, err := os.Pipe()
	Must(t, err)
	defer theirCommands.Close()
	responses, theirResponses, err := os.Pipe()
	Must(t, err)
	defer theirResponses.Close()
	b.commands, b.responses, b.buffered, cmd.ExtraFiles = commands, responses, bufio.NewReader(responses), []*os.File{theirCommands, theirResponses}
	process := Spawn(t, "chromium", cmd)
	t.Cleanup(func() {
		commands.Close() // That makes it exit.
		process.Wait(Timeout)
		responses.Close()
	})

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.sessionID = tab.SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", object{}, nil)
	}
	b.Resize(1280, 900)
	return b
}

func (b *Browser) call(method string, params object, result any) {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.sessionID != "" {
		command["sessionId"] = b.sessionID
	}
	encoded, err := json.Marshal(command)
	Must(b.t, err)
	_, err = b.commands.Write(append(encoded, 0))
	Must(b.t, err)
	Must(b.t, b.responses.SetReadDeadline(time.Now().Add(Timeout)))
	for {
		encoded, err := b.buffered.ReadBytes(0)
		Must(b.t, err)
		var message struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		Must(b.t, json.Unmarshal(encoded[:len(encoded)-1], &message))
		switch {
		case message.ID != b.lastID:
			b.recordEvent(message.Method, message.Params)
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case result != nil:
			Must(b.t, json.Unmarshal(message.Result, result))
			return
		default:
			return
		}
	}
}

func (b *Browser) recordEvent(event string, params json.RawMessage) {
	var details struct {
		Entry   struct{ Level, Text string }
		Request struct{ URL string }
	}
	_ = json.Unmarshal(params, &details) // Other events have other shapes.
	switch {
	case event == "Runtime.exceptionThrown":
		b.Errors = append(b.Errors, string(params))
	case event == "Log.entryAdded" && details.Entry.Level == "error":
		b.Errors = append(b.Errors, details.Entry.Text)
	case event == "Network.requestWillBeSent":
		b.Requests = append(b.Requests, details.Request.URL)
	}
}

// Open goes to a URL.
func (b *Browser) Open(url string) { b.call("Page.navigate", object{"url": url}, nil) }

// Resize sets the size of the window.
func (b *Browser) Resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// Prefer chooses the colour scheme: "light" or "dark".
func (b *Browser) Prefer(scheme string) {
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Eval returns the value of a JavaScript expression, as text.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	var outcome struct {
		Result           struct{ Value, Description string }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": "String(" + expression + ")"}, &outcome)
	if outcome.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, outcome.Result.Description)
	}
	return outcome.Result.Value
}

// AwaitText waits until an element shows a phrase, taking cells and lines as
// separated by one space.
func (b *Browser) AwaitText(selector, phrase string) {
	b.t.Helper()
	Await(b.t, fmt.Sprintf("%q in %s", phrase, selector), func() error {
		if text := b.Eval(fmt.Sprintf("document.querySelector(%q)?.innerText.replace(/\\n-/g, '-').replace(/\\s+/g, ' ')", selector)); !strings.Contains(text, phrase) {
			return fmt.Errorf("it shows %q; the browser says %q", text, b.Errors)
		}
		return nil
	})
}

// Screenshot keeps a picture of the whole page under "go test -artifacts".
func (b *Browser) Screenshot(name string) {
	b.t.Helper()
	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}, &picture)
	Must(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), picture.Data, 0o600))
}
