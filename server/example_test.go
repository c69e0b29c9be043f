package server_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/server"
)

// A test can have a real broker to itself, on a free port and in a directory
// of its own.
func ExampleStart() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "klamm") // in a test, t.TempDir()
	check(err)
	defer os.RemoveAll(dir)

	broker, err := server.Start(ctx, server.Options{
		Settings: map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": dir},
		Logger:   slog.New(slog.DiscardHandler),
	})
	check(err)
	defer broker.Close()

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("greetings"))
	check(err)
	defer client.Close()

	check(client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr())
	for record := range client.PollFetches(ctx).RecordsAll() {
		fmt.Printf("%s at offset %d\n", record.Value, record.Offset)
	}
	// Output: hello at offset 0
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
