package checker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type clusterView = map[topic.Partition]kmsg.MetadataResponseTopicPartition

// demandProgress waits for all that a healed cluster owes, and returns its partitions.
func (j *Judge) demandProgress() (partitions []topic.Partition) {
	c := j.admin
	j.Eventually("reassignments to finish", func() error {
		req := kmsg.NewPtrListPartitionReassignmentsRequest()
		resp, err := ask(c, toController, req, func(r *kmsg.ListPartitionReassignmentsResponse) int16 { return r.ErrorCode })
		if err == nil && len(resp.Topics) > 0 {
			return fmt.Errorf("%s is moving: %+v", resp.Topics[0].Topic, resp.Topics[0].Partitions[0])
		}
		return err
	})
	var view clusterView
	j.Eventually("every broker and the store to agree on full ISRs, with nothing left to delete", func() (err error) {
		if view, err = j.agreedView(); err != nil || j.opts.Store == nil {
			return err
		}
		return j.checkStoreAtRest(context.Background(), view)
	})
	j.Eventually("every broker to have the last setting", j.checkSetting)
	if _, added := view[topic.Partition{Topic: trimmedTopic, Index: j.book.partitions - 1}]; !added && j.book.partitions > 0 {
		j.Failf("%s was given %d partitions, and has fewer", trimmedTopic, j.book.partitions)
	}
	for p := range j.book.told {
		if _, exists := view[p]; !exists {
			j.Failf("%s held records, and is gone", p)
		}
	}
	for p := range view {
		partitions = append(partitions, p)
	}
	slices.SortFunc(partitions, comparePartitions)
	for _, to := range partitions {
		if !topic.IsInternal(to.Topic) {
			j.Eventually("a write to "+to.String(), func() error { return c.write(to, allReplicas) })
		}
	}
	return partitions
}

func (j *Judge) agreedView() (agreed clusterView, err error) {
	for _, b := range j.opts.Brokers {
		view, err := j.restedView(b.ID)
		if err != nil {
			return nil, fmt.Errorf("broker %d: %w", b.ID, err)
		}
		if agreed != nil && len(view) != len(agreed) {
			return nil, fmt.Errorf("broker %d knows %d partitions, and another %d", b.ID, len(view), len(agreed))
		}
		for id, p := range agreed {
			if its := view[id]; its.Leader != p.Leader || its.LeaderEpoch != p.LeaderEpoch || !slices.Equal(its.Replicas, p.Replicas) {
				return nil, fmt.Errorf("broker %d has %s as %+v, and another as %+v", b.ID, id, its, p)
			}
		}
		agreed = view
	}
	return agreed, nil
}

func (j *Judge) restedView(of int32) (clusterView, error) {
	resp, err := j.admin.metadata(of)
	if err != nil {
		return nil, err
	}
	if len(resp.Brokers) != len(j.opts.Brokers) {
		return nil, fmt.Errorf("it knows %d brokers", len(resp.Brokers))
	}
	for _, t := range resp.Topics {
		if accepted, doomed := j.book.doomed[t.TopicID]; doomed {
			if !accepted {
				err = j.admin.deleteScratch(t.TopicID)
			}
			return nil, errors.Join(fmt.Errorf("it lists the deleted topic %s", topic.ID(t.TopicID)), err)
		}
	}
	view := partitionsOf(resp)
	for id, p := range view {
		if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
			return nil, fmt.Errorf("%s has leader %d, replicas %v and ISR %v", id, p.Leader, p.Replicas, p.ISR)
		}
	}
	return view, nil
}

func (j *Judge) checkSetting() error {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Version, req.Resources = 4, []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: dataTopic, ConfigNames: []string{countedSetting}}}
	var agreed int64
	for i, b := range j.opts.Brokers {
		resp, err := askBroker[*kmsg.DescribeConfigsResponse](j.admin, b.ID, req)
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
		if !j.book.setting.admits(value) || i > 0 && value != agreed {
			return fmt.Errorf("broker %d has %s=%d, after the changes %+v", b.ID, countedSetting, value, j.book.setting)
		}
		agreed = value
	}
	return nil
}
