package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/observe/status"
	"github.com/klamm-mq/klamm/internal/zk/znode"
	"github.com/klamm-mq/klamm/logstore"
)

const (
	// pagePatience is how long a broker may keep the status page waiting.
	pagePatience = 5 * time.Second
	// maxDeletionsNoted bounds the reads from ZooKeeper for one request.
	maxDeletionsNoted = 500
)

func (s *Server) look(ctx context.Context) (status.View, error) {
	facts, err := status.Gather(ctx, status.Source{Send: s.askBroker, Timeout: pagePatience})
	if err != nil {
		return status.View{}, err
	}
	return status.View{Broker: s.id, Report: status.Diagnose(facts), Changes: s.journal.Recent()}, nil
}

// askBroker implements status.Source. It asks the others as a broker does, with
// the credentials of the inter-broker listener, and this one with no connection
// at all. Thus no listener need admit anybody for the page's sake.
func (s *Server) askBroker(ctx context.Context, id int32, request kmsg.Request) (kmsg.Response, error) {
	if id != s.id && id != status.AnyBroker {
		return s.caller.Broker(ctx, id, request)
	}
	switch req := request.(type) {
	case *kmsg.MetadataRequest:
		return s.ownMetadata(req), nil
	case *kmsg.DescribeLogDirsRequest:
		return s.annotateLogDirs(ctx, req, s.describeLogDirs(req)), nil
	case *kmsg.DescribeConfigsRequest:
		return s.configs.DescribeConfigs(ctx, req), nil
	case *kmsg.ListPartitionReassignmentsRequest:
		return s.controller.ListPartitionReassignments(ctx, req), nil
	case *kmsg.ListOffsetsRequest:
		return s.replicas.ListOffsets(req), nil
	case *kmsg.ListGroupsRequest:
		return s.groups.ListGroups(ctx, req), nil
	case *kmsg.OffsetFetchRequest:
		return s.groups.OffsetFetch(ctx, req), nil
	case *kmsg.DescribeProducersRequest:
		return s.describeProducers(req), nil
	case *kmsg.ListTransactionsRequest:
		return s.transactions.ListTransactions(ctx, req), nil
	case *kmsg.DescribeTransactionsRequest:
		return s.transactions.DescribeTransactions(ctx, req), nil
	}
	return nil, fmt.Errorf("a broker does not ask itself for %s", kmsg.NameForKey(request.Key()))
}

// ownMetadata describes topics only if asked for all of them.
func (s *Server) ownMetadata(req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	snapshot, listener := s.metadata.Snapshot(), s.settings.Broker().InterBrokerListener
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = &s.clusterID, snapshot.ControllerID()
	for _, b := range snapshot.Brokers() {
		endpoint, _ := b.Endpoint(listener)
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: &b.Rack})
	}
	if req.Topics == nil {
		for _, t := range snapshot.Topics() {
			resp.Topics = append(resp.Topics, snapshot.DescribeTopic(t, listener, req.Version))
		}
	}
	return resp
}

// annotateLogDirs adds the notes that "klamm status" and other brokers' pages
// ask for.
func (s *Server) annotateLogDirs(ctx context.Context, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) *kmsg.DescribeLogDirsResponse {
	if !status.WantsDetails(req) || resp.ErrorCode != 0 {
		return resp
	}
	notes := status.BrokerDetails{FailedDirs: make(map[string]string), Damaged: notesOf(s.store.Offline()), FetchErrors: notesOf(s.replicas.Stats().FetchErrors)}
	states := s.store.Stats().DirStates
	for _, dir := range s.store.Dirs() {
		if dir.Err != nil {
			notes.FailedDirs[dir.Path] = dir.Err.Error()
		} else if states[dir.Path] == logstore.DirFull {
			notes.FullDirs = append(notes.FullDirs, dir.Path)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, scrapePatience)
	defer cancel()
	var err error
	switch notes.Deletions, err = pendingDeletions(ctx, s.member.Session()); {
	case errors.Is(err, context.DeadlineExceeded):
		notes.ZooKeeperError = fmt.Sprintf("a read got no answer within %s", scrapePatience)
	case err != nil:
		notes.ZooKeeperError = err.Error()
	}
	notes.AddTo(resp)
	return resp
}

func notesOf(causes map[topic.Partition]error) (notes []status.ReplicaError) {
	for id, cause := range causes {
		notes = append(notes, status.ReplicaError{Topic: id.Topic, Partition: id.Index, Cause: cause.Error()})
	}
	return notes
}

// pendingDeletions reads the tree, so it works under Kafka's controller too.
func pendingDeletions(ctx context.Context, session znode.Session) (deletions []status.Deletion, err error) {
	names, err := session.Children(ctx, znode.DeleteTopicsPath)
	if err != nil {
		return nil, err
	}
	names = names[:min(len(names), maxDeletionsNoted)]
	var paths []string
	for _, name := range names {
		paths = append(paths, znode.DeleteTopicPath(name), znode.TopicPath(name))
	}
	nodes, err := znode.GetAll(ctx, session, paths)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		mark, node := nodes[2*i], nodes[2*i+1]
		if !mark.Exists || !node.Exists {
			continue
		}
		deletion := status.Deletion{Topic: name, Since: time.UnixMilli(mark.Stat.CreatedMillis)}
		t, _ := znode.DecodeTopic(node.Data) // If it cannot be read, the controller has said so.
		for _, p := range t.Partitions {
			deletion.Brokers, deletion.Reassigning = append(deletion.Brokers, p.Replicas...), deletion.Reassigning || p.IsBeingReassigned()
		}
		slices.Sort(deletion.Brokers)
		deletion.Brokers = slices.Compact(deletion.Brokers)
		deletions = append(deletions, deletion)
	}
	return deletions, nil
}
