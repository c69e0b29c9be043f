package soak

import (
	"testing"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

func TestAConsumerThatReturnsToADeposedLeaderMissesNothing(t *testing.T) {
	network := harness.NewNetwork()
	ensemble := network.StartEnsemble(t)
	c := harness.New(t, harness.Options{Brokers: 2, Session: sessionTimeout, Ensemble: ensemble, Settings: []string{"request.timeout.ms=3000"}})
	network.Attach(c, ensemble)
	successor, deposed := c.Brokers[0], c.Brokers[1]
	successor.Start()
	deposed.Start()
	c.AwaitBrokers()
	c.CreateTopic(harness.NewTopic{Name: stockTopic, Assignment: "1,0"})
	load := c.StartLoad(stockTopic)

	rest := harness.Hosts{successor.String()}
	for _, node := range ensemble.Nodes {
		rest = append(rest, node.String())
	}
	clients, old := harness.Hosts{harness.Clients}, harness.Hosts{deposed.String()}
	rejoin, reconnect, readmit := network.Reject(rest, old), network.Reject(old, rest), network.Reject(clients, old)
	load.AwaitProgress()
	load.StopProducing() // The deposed leader would refuse its sequence numbers.

	readmit()
	heal := network.Reject(clients, harness.Hosts{successor.String()})
	harness.Await(t, "the consumer to fetch from the deposed leader", func() error { return harness.Same(load.FetchedFromDeposedLeader(), true) })
	heal()
	rejoin()
	reconnect()
	c.AwaitInSync(stockTopic)
	load.Verify()
}
