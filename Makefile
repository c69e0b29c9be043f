# docs/testing.md describes these targets.

GOLANGCI_LINT_VERSION := 2.15.0

# Flags for "go test". RACE= turns the race detector off.
RACE ?= -race
TESTFLAGS ?=

.PHONY: build dist test test-deps lint bench bench-controller soak test-franz-go test-on-kafka interop clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/klamm ./cmd/klamm

# Static archives for Linux and macOS, and .deb packages, in dist/.
dist:
	@scripts/dist

# Go 1.26's race detector can crash when two processors run timers of one
# synctest bubble at once, so the packages that use synctest get one processor.
TEST_IMPORTS = go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./...
WITH_SYNCTEST = $$($(TEST_IMPORTS) | grep testing/synctest | cut -d' ' -f1)
WITHOUT_SYNCTEST = $$($(TEST_IMPORTS) | grep -v testing/synctest | cut -d' ' -f1)

test: test-deps
	KLAMM_TEST_STRICT=1 go test $(RACE) -count=1 -timeout=12m -cpu=1 $(TESTFLAGS) $(WITH_SYNCTEST)
	KLAMM_TEST_STRICT=1 go test $(RACE) -count=1 -timeout=12m $(TESTFLAGS) $(WITHOUT_SYNCTEST)
	KLAMM_TEST_STRICT=1 go -C itest/clients test $(RACE) -count=1 -timeout=5m $(TESTFLAGS) ./...

test-deps:
	@scripts/install-test-deps

lint:
	@scripts/lint $(GOLANGCI_LINT_VERSION)

# Measures Klamm beside Apache Kafka. Run it on an otherwise idle machine.
bench: test-deps
	@test -d "$$KAFKA_HOME/libs" || { echo "Set KAFKA_HOME to an Apache Kafka 3.9 distribution." >&2; exit 1; }
	KLAMM_TEST_STRICT=1 go test ./itest/bench -run='^$$' -bench=. -benchtime=1x -timeout=60m $(TESTFLAGS)

bench-controller: test-deps
	KLAMM_TEST_STRICT=1 go test -run='^$$' -bench=BenchmarkController -benchtime=3x -timeout=30m $(TESTFLAGS) ./itest

SOAK_SEEDS ?= 2000
SOAK_RUNS ?= 20
soak: test-deps
	go test -timeout=0 $(TESTFLAGS) ./internal/sim -seeds=$(SOAK_SEEDS)
	KLAMM_TEST_STRICT=1 go test $(RACE) -run=TestRandomFaults -timeout=0 $(TESTFLAGS) ./itest -faults.runs=$(SOAK_RUNS)

# Runs the integration tests of franz-go itself on three brokers.
test-franz-go: test-deps
	KLAMM_TEST_STRICT=1 go -C itest/clients test -tags=suites -run=TestFranzGosOwn -v -count=1 -timeout=25m $(TESTFLAGS)

# Checks the integration tests themselves, by running them on Apache Kafka.
test-on-kafka: test-deps
	@test -d "$$KAFKA_HOME/libs" || { echo "Set KAFKA_HOME to an Apache Kafka 3.9 distribution." >&2; exit 1; }
	KLAMM_TEST_STRICT=1 KLAMM_TEST_BROKER=kafka go test -count=1 -timeout=40m $(TESTFLAGS) ./itest
	KLAMM_TEST_STRICT=1 KLAMM_TEST_BROKER=kafka go -C itest/clients test -count=1 $(TESTFLAGS) ./...

# Runs Klamm beside Apache Kafka: in one cluster, on its files, under its tools.
interop: test-deps
	@test -d "$$KAFKA_HOME/libs" || { echo "Set KAFKA_HOME to an Apache Kafka 3.9 distribution." >&2; exit 1; }
	KLAMM_TEST_STRICT=1 go test -tags=interop -count=1 -timeout=40m $(TESTFLAGS) ./itest/interop

clean:
	rm -rf bin dist
