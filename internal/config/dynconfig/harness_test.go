package dynconfig

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

var (
	topicT     = resource{kmsg.ConfigResourceTypeTopic, "t"}
	brokerOne  = resource{kmsg.ConfigResourceTypeBroker, "1"}
	allBrokers = resource{kmsg.ConfigResourceTypeBroker, ""}
	loggers    = resource{kmsg.ConfigResourceTypeBrokerLogger, "1"}
)

// cluster is a store with the topic "t", and an operator's session.
type cluster struct {
	*testing.T
	store *memstore.Store
	admin znode.Session
}

// inCluster runs a test on a fake clock.
func inCluster(t *testing.T, test func(c *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, store: memstore.New()}
		t.Cleanup(func() { _ = c.store.Close() })
		c.admin = c.connect()
		c.must(znode.EnsurePath(t.Context(), c.admin, znode.PersistentPaths()...))
		c.createTopic("t")
		test(c)
	})
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) connect() znode.Session {
	session, err := c.store.Connect(c.Context())
	c.must(err)
	return session
}

// write applies ops, and waits until every broker has reacted.
func (c *cluster) write(ops ...znode.Op) {
	c.Helper()
	_, err := c.admin.Multi(c.Context(), ops...)
	c.must(err)
	synctest.Wait()
}

func (c *cluster) encode(settings ...string) []byte {
	return znode.EncodeConfig(configtest.Values(c, settings...))
}

func (c *cluster) createTopic(name string, settings ...string) {
	c.write(znode.Create(znode.TopicConfigPath(name), c.encode(settings...)), znode.Create(znode.TopicPath(name), nil))
}

func (c *cluster) read(path string) string {
	node, err := znode.Lookup(c.Context(), c.admin, path)
	c.must(err)
	return string(node.Data)
}

func (c *cluster) notifications() []string {
	names, err := c.admin.Children(c.Context(), znode.ConfigChangesPath)
	c.must(err)
	var data []string
	for _, name := range names {
		data = append(data, c.read(znode.ConfigChangesPath+"/"+name))
	}
	return data
}

type broker struct {
	*Service
	c       *cluster
	live    *config.Live
	session znode.Session
	log     logBuffer
}

// newBroker has loaded the settings, but follows no changes. Its metadata has
// every topic but "missing".
func (c *cluster) newBroker(id int32) *broker {
	b := c.unloadedBroker(id)
	c.must(b.LoadAll(c.Context(), b.session))
	return b
}

func (c *cluster) unloadedBroker(id int32) *broker {
	b := &broker{c: c, live: configtest.New(c), session: c.connect()}
	b.Service = New(Options{
		BrokerID:    id,
		Live:        b.live,
		Session:     func() znode.Session { return b.session },
		TopicExists: func(name string) bool { return name != "missing" },
		Logger:      slog.New(slog.NewTextHandler(&b.log, nil)),
		LogLevel:    new(slog.LevelVar),
	})
	return b
}

func (b *broker) follow() *broker {
	ctx, cancel := context.WithCancel(b.c.Context())
	var running sync.WaitGroup
	session := b.session
	running.Go(func() { b.Run(ctx, session) })
	b.c.Cleanup(func() { cancel(); running.Wait() })
	synctest.Wait()
	return b
}

// incremental builds a request from edits written "name=value", "name+=value",
// "name-=value", or "name" to delete.
func incremental(r resource, edits ...string) *kmsg.IncrementalAlterConfigsRequest {
	part := kmsg.NewIncrementalAlterConfigsRequestResource()
	part.ResourceType, part.ResourceName = r.kind, r.name
	for _, text := range edits {
		c := kmsg.NewIncrementalAlterConfigsRequestResourceConfig()
		name, value, hasValue := strings.Cut(text, "=")
		c.Name, c.Value = strings.TrimRight(name, "+-"), &value
		switch {
		case !hasValue:
			c.Op, c.Value = opDelete, nil
		case strings.HasSuffix(name, "+"):
			c.Op = opAppend
		case strings.HasSuffix(name, "-"):
			c.Op = opSubtract
		}
		part.Configs = append(part.Configs, c)
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, part)
	return req
}

func (b *broker) send(req *kmsg.IncrementalAlterConfigsRequest) error {
	return kerr.ErrorForCode(b.IncrementalAlterConfigs(b.c.Context(), req).Resources[0].ErrorCode)
}

func (b *broker) edit(r resource, edits ...string) error { return b.send(incremental(r, edits...)) }

func (b *broker) replace(r resource, settings ...string) error {
	part := kmsg.NewAlterConfigsRequestResource()
	part.ResourceType, part.ResourceName = r.kind, r.name
	for name, value := range configtest.Values(b.c, settings...) {
		c := kmsg.NewAlterConfigsRequestResourceConfig()
		c.Name, c.Value = name, &value
		part.Configs = append(part.Configs, c)
	}
	req := kmsg.NewPtrAlterConfigsRequest()
	req.Resources = append(req.Resources, part)
	return kerr.ErrorForCode(b.AlterConfigs(b.c.Context(), req).Resources[0].ErrorCode)
}

func describeRequest(r resource, names ...string) *kmsg.DescribeConfigsRequest {
	part := kmsg.NewDescribeConfigsRequestResource()
	part.ResourceType, part.ResourceName, part.ConfigNames = r.kind, r.name, slices.Clone(names)
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources, req.IncludeSynonyms = append(req.Resources, part), true
	return req
}

func (b *broker) describe(r resource, names ...string) kmsg.DescribeConfigsResponseResource {
	return b.DescribeConfigs(b.c.Context(), describeRequest(r, names...)).Resources[0]
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func expect[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
