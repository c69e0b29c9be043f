package status

import (
	"context"
	"embed"
	"encoding/json"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
)

//go:embed page
var page embed.FS

// securityPolicy lets the page load its own files and nothing else. Trusted
// types make the browser refuse to turn any string into markup.
const securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// viewCacheTTL bounds the load that any number of viewers put on the cluster.
const viewCacheTTL = time.Second

// Phase is a broker's stage of start-up or shutdown.
type Phase string

// The phases, in order.
const (
	Joining     Phase = "joining"
	Loading     Phase = "loading"
	Registering Phase = "registering"
	Waiting     Phase = "waiting"
	Serving     Phase = "serving"
	Stopping    Phase = "stopping"
)

// Health is the answer to both health checks.
type Health struct {
	Ready bool  `json:"ready"`
	Phase Phase `json:"phase"`
	// Detail says in words what the broker is doing.
	Detail string `json:"detail"`
	// Recovery is present while the logs load.
	Recovery *Recovery `json:"recovery,omitempty"`
}

// Recovery is the progress of loading the logs.
type Recovery struct {
	LogsLoaded   int64 `json:"logsLoaded"`
	Logs         int64 `json:"logs"`
	CheckedBytes int64 `json:"checkedBytes"`
}

// Endpoints are a broker's HTTP endpoints: metrics, health checks and the status page.
type Endpoints struct {
	Health  func() Health
	Metrics http.Handler
	// Describe is called only while the broker is Waiting or Serving.
	Describe func(context.Context) (View, error)
	// LocalOnly rejects any Host header but localhost or a loopback address. A web site
	// could otherwise point its own name at loopback (DNS rebinding), and read the page
	// through a browser on this machine.
	LocalOnly bool

	describing singleflight.Group
	latest     []byte
	expires    time.Time
}

// View is what the page shows.
type View struct {
	Broker  int32    `json:"broker"`
	Report  Report   `json:"report"`
	Changes []Change `json:"changes"`
}

// Handler serves the endpoints. Ending ctx cancels any call of Describe.
func (s *Endpoints) Handler(ctx context.Context) http.Handler {
	routes := http.NewServeMux()
	files, _ := fs.Sub(page, "page") // It fails only on an invalid path.
	routes.Handle("GET /", http.FileServerFS(files))
	routes.Handle("GET /metrics", s.Metrics)
	routes.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeHealth(w, s.Health(), true) })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		health := s.Health()
		writeHealth(w, health, health.Ready)
	})
	routes.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) { s.writeView(ctx, w) })

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", securityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		if s.LocalOnly && !isLocal(r.Host) {
			http.Error(w, "This listener is on loopback, and answers only to localhost or a loopback address.", http.StatusForbidden)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

func isLocal(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	// No browser leaves the header out, but load balancers' checks do.
	return host == "" || strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

func writeHealth(w http.ResponseWriter, health Health, ok bool) {
	w.Header().Set("Content-Type", "application/json")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(health) // It fails only if the client has disconnected.
}

func (s *Endpoints) writeView(ctx context.Context, w http.ResponseWriter) {
	if health := s.Health(); health.Phase != Waiting && health.Phase != Serving {
		writeHealth(w, health, false)
		return
	}
	encoded, err, _ := s.describing.Do("", func() (any, error) { return s.encodedView(ctx) })
	if err != nil {
		writeHealth(w, Health{Phase: s.Health().Phase, Detail: err.Error()}, false)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(encoded.([]byte))
}

// encodedView runs for one request at a time.
func (s *Endpoints) encodedView(ctx context.Context) ([]byte, error) {
	if time.Now().Before(s.expires) {
		return s.latest, nil
	}
	view, err := s.Describe(ctx)
	if err != nil {
		return nil, err
	}
	if s.latest, err = json.Marshal(view); err == nil {
		s.expires = time.Now().Add(viewCacheTTL)
	}
	return s.latest, err
}
