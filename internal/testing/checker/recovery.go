package checker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type partitionMetadata = map[topic.Partition]kmsg.MetadataResponseTopicPartition

// awaitRecovery waits until reassignments and deletions have finished, ISRs are full and
// every partition accepts writes. It returns the partitions.
func (ck *Checker) awaitRecovery() []topic.Partition {
	c := ck.admin
	ck.Eventually("reassignments to finish", func() error {
		req := kmsg.NewPtrListPartitionReassignmentsRequest()
		resp, err := request(c, toController, req, func(r *kmsg.ListPartitionReassignmentsResponse) int16 { return r.ErrorCode })
		if err == nil && len(resp.Topics) > 0 {
			return fmt.Errorf("%s is moving: %+v", resp.Topics[0].Topic, resp.Topics[0].Partitions[0])
		}
		return err
	})
	var metadata partitionMetadata
	ck.Eventually("every broker and the store to agree on full ISRs, with nothing left to delete", func() (err error) {
		if metadata, err = ck.agreedMetadata(); err != nil {
			return err
		}
		return ck.checkZnodes(context.Background(), metadata)
	})
	ck.Eventually("every broker to have the last topic config", ck.checkConfig)
	if _, added := metadata[topic.Partition{Topic: trimmedTopic, Index: ck.model.partitions - 1}]; !added && ck.model.partitions > 0 {
		ck.Failf("%s was given %d partitions, and has fewer", trimmedTopic, ck.model.partitions)
	}
	for p := range ck.model.observed {
		if _, exists := metadata[p]; !exists {
			ck.Failf("%s held records, and is gone", p)
		}
	}
	partitions := slices.SortedFunc(maps.Keys(metadata), topic.Partition.Compare)
	for _, to := range partitions {
		if !topic.IsInternal(to.Topic) {
			ck.Eventually("a write to "+to.String(), func() error { return c.write(to, acksAll) })
		}
	}
	return partitions
}

func (ck *Checker) agreedMetadata() (agreed partitionMetadata, err error) {
	for _, b := range ck.opts.Brokers {
		metadata, err := ck.settledMetadata(b.ID)
		if err != nil {
			return nil, fmt.Errorf("broker %d: %w", b.ID, err)
		}
		if agreed != nil && len(metadata) != len(agreed) {
			return nil, fmt.Errorf("broker %d knows %d partitions, and another %d", b.ID, len(metadata), len(agreed))
		}
		for id, p := range agreed {
			if its := metadata[id]; its.Leader != p.Leader || its.LeaderEpoch != p.LeaderEpoch || !slices.Equal(its.Replicas, p.Replicas) {
				return nil, fmt.Errorf("broker %d has %s as %+v, and another as %+v", b.ID, id, its, p)
			}
		}
		agreed = metadata
	}
	return agreed, nil
}

func (ck *Checker) settledMetadata(of int32) (partitionMetadata, error) {
	resp, err := ck.admin.metadata(of)
	if err != nil {
		return nil, err
	}
	if len(resp.Brokers) != len(ck.opts.Brokers) {
		return nil, fmt.Errorf("it knows %d brokers", len(resp.Brokers))
	}
	for _, t := range resp.Topics {
		if accepted, deleting := ck.model.deleting[t.TopicID]; deleting {
			if !accepted {
				err = ck.admin.deleteScratch(t.TopicID)
			}
			return nil, errors.Join(fmt.Errorf("it lists the deleted topic %s", topic.ID(t.TopicID)), err)
		}
	}
	metadata := partitionsOf(resp)
	for id, p := range metadata {
		if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
			return nil, fmt.Errorf("%s has leader %d, replicas %v and ISR %v", id, p.Leader, p.Replicas, p.ISR)
		}
	}
	return metadata, nil
}

func (ck *Checker) checkConfig() error {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Version, req.Resources = 4, []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: dataTopic, ConfigNames: []string{counterConfig}}}
	var agreed int64
	for i, b := range ck.opts.Brokers {
		resp, err := requestBroker[*kmsg.DescribeConfigsResponse](ck.admin, b.ID, req)
		if err != nil {
			return err
		}
		if len(resp.Resources[0].Configs) != 1 {
			return fmt.Errorf("broker %d answers %+v", b.ID, resp.Resources[0])
		}
		var value int64
		if setting := resp.Resources[0].Configs[0]; setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			if value, err = strconv.ParseInt(*setting.Value, 10, 64); err != nil {
				return err
			}
		}
		if !ck.model.config.allows(value) || i > 0 && value != agreed {
			return fmt.Errorf("broker %d has %s=%d, after the changes %+v", b.ID, counterConfig, value, ck.model.config)
		}
		agreed = value
	}
	return nil
}
