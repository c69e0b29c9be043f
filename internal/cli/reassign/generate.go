package reassign

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/cluster/controller/placement"
)

func (t *tool) generate(_ context.Context, s *clientcmd.Session, cluster *clientcmd.Cluster) error {
	brokers, err := t.targetBrokers(cluster)
	if err != nil {
		return err
	}
	type entry struct {
		Topic *string `json:"topic"`
	}
	current, proposed := assignment{}, assignment{}
	err = clientcmd.ReadJSONList(s.Output, t.topicsFile, "topics", func(_ clientcmd.FileLine, e entry) error {
		if e.Topic == nil {
			return errors.New(`each entry needs a "topic"`)
		}
		found, err := cluster.Topic(*e.Topic)
		if err != nil {
			return err
		}
		for i, tp := range found.TopicPartitions() {
			if current[tp] != nil {
				return fmt.Errorf("topic %s is listed twice; remove one of the two", found.Name)
			}
			current[tp] = found.Partitions[i].Replicas
		}
		return propose(proposed, found, brokers)
	})
	if err != nil {
		return err
	}
	s.Printf("Current partition replica assignment\n%s\n\n", clientcmd.Marshal(current.file()))
	s.Printf("Proposed partition reassignment configuration\n%s\n", clientcmd.Marshal(proposed.file()))
	s.PrintJSON(proposed.file())
	return nil
}

func (t *tool) targetBrokers(cluster *clientcmd.Cluster) ([]placement.Broker, error) {
	ids, err := clientcmd.ParseIDs(t.brokerList, ",")
	if err != nil {
		return nil, t.UsageError("--broker-list %v", err)
	}
	if err := cluster.CheckBrokers(ids...); err != nil {
		return nil, err
	}
	var brokers []placement.Broker
	var rackless []int32
	for _, broker := range cluster.Brokers {
		if !slices.Contains(ids, broker.NodeID) {
			continue
		}
		candidate := placement.Broker{ID: broker.NodeID}
		if broker.Rack != nil && !t.ignoreRacks {
			candidate.Rack = *broker.Rack
		} else {
			rackless = append(rackless, broker.NodeID)
		}
		brokers = append(brokers, candidate)
	}
	if len(rackless) > 0 && len(rackless) < len(brokers) {
		return nil, fmt.Errorf("some brokers have a rack, but not %s; set their broker.rack, or add --disable-rack-aware", clientcmd.Join(rackless))
	}
	return brokers, nil
}

// propose places a topic as the controller would place a new one, and counts its
// leaders into the brokers' load, so that many small topics spread too.
func propose(proposed assignment, found clientcmd.Topic, brokers []placement.Broker) error {
	if len(found.Partitions) == 0 {
		return nil
	}
	factor := len(found.Partitions[0].Replicas)
	if factor < 1 || factor > len(brokers) {
		return fmt.Errorf("topic %s has %d replicas, so --broker-list needs as many brokers", found.Name, factor)
	}
	layout := placement.Place(brokers, len(found.Partitions), factor)
	for i, tp := range found.TopicPartitions() {
		proposed[tp] = layout[i]
		brokers[slices.IndexFunc(brokers, func(b placement.Broker) bool { return b.ID == layout[i][0] })].Load++
	}
	return nil
}
