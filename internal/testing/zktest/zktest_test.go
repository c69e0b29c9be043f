package zktest

import "testing"

func TestDataOutlivesARestartAndAPause(t *testing.T) {
	s := Start(t)
	if got := s.CLI(t, "create", "/kept", "value"); got != "Created /kept" {
		t.Fatalf("create printed %q", got)
	}

	s.Stop()
	if s.serving() {
		t.Fatal("a stopped server answers")
	}
	s.Restart(t)
	s.Pause()
	if s.serving() {
		t.Fatal("a paused server answers")
	}
	s.Resume()

	if got := s.CLI(t, "get", "/kept"); got != "value" {
		t.Fatalf("get printed %q, want value", got)
	}
}
