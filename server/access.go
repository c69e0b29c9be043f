package server

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/acl"
)

// Short names for the rules.
const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// resource is what an operation is done to.
type resource struct {
	kind kmsg.ACLResourceType
	name string
}

var theCluster = resource{kmsg.ACLResourceTypeCluster, acl.ClusterName}

func aTopic(name string) resource     { return resource{kmsg.ACLResourceTypeTopic, name} }
func aGroup(id string) resource       { return resource{kmsg.ACLResourceTypeGroup, id} }
func aTransaction(id string) resource { return resource{kmsg.ACLResourceTypeTransactionalId, id} }

// The refusals name no resource, which the client may not be meant to know of.
var (
	errTopicDenied       = apierr.New(kerr.TopicAuthorizationFailed, "the ACLs do not allow this on the topic")
	errGroupDenied       = apierr.New(kerr.GroupAuthorizationFailed, "the ACLs do not allow this on the group")
	errClusterDenied     = apierr.New(kerr.ClusterAuthorizationFailed, "the ACLs do not allow this on the cluster")
	errTransactionDenied = apierr.New(kerr.TransactionalIDAuthorizationFailed, "the ACLs do not allow this on the transactional id")
)

func (r resource) denial() error {
	switch r.kind {
	case kmsg.ACLResourceTypeTopic:
		return errTopicDenied
	case kmsg.ACLResourceTypeGroup:
		return errGroupDenied
	case kmsg.ACLResourceTypeTransactionalId:
		return errTransactionDenied
	default:
		return errClusterDenied
	}
}

// access answers a rule's questions about the sender of one request.
type access struct {
	server *Server
	who    acl.Client
	api    kmsg.Key
}

func (s *Server) access(call call) access {
	return access{s, acl.Client{Principal: call.conn.Principal, From: call.conn.From}, call.Key}
}

func (a access) operations(r resource) acl.Operations {
	return a.server.acls.Allowed(a.who, r.kind, r.name)
}

// has is for a right whose lack refuses nothing that the client asked for.
func (a access) has(op kmsg.ACLOperation, r resource) bool { return a.operations(r).Has(op) }

// may is has, but logs a denial.
func (a access) may(op kmsg.ACLOperation, r resource) bool {
	allowed := a.has(op, r)
	if !allowed {
		a.server.acls.LogDenial(a.who, a.api, op, r.kind, r.name)
	}
	return allowed
}

// require is may, with a refusal for an answer.
func (a access) require(op kmsg.ACLOperation, r resource) error {
	if a.may(op, r) {
		return nil
	}
	return r.denial()
}

// clusterOperations is the field of that name in Metadata and DescribeCluster.
func (a access) clusterOperations() int32 {
	if ops := a.operations(theCluster); ops.Has(opDescribe) {
		return int32(ops)
	}
	return 0
}

// A rule takes out of a request what its sender may not ask, so that the rest
// of the broker need know nothing of principals.
type rule func(access, kmsg.Request) verdict

// verdict says how to serve what a rule has left of a request. The zero value
// lets it through.
type verdict struct {
	// refusal is the whole answer: nothing is served.
	refusal kmsg.Response
	// amend merges refusals into the response, and hides what the client may
	// not see.
	amend func(kmsg.Response)
	// permits judges topics that turn up while the request is served: those in
	// a fetch session, and those that Metadata would create.
	permits func(topic string) bool
}

func (v verdict) applyTo(resp kmsg.Response) {
	if v.amend != nil {
		v.amend(resp)
	}
}

// ruleFor adapts the rule of one type of request to the table.
func ruleFor[Request kmsg.Request](judge func(access, Request) verdict) rule {
	return func(a access, req kmsg.Request) verdict { return judge(a, req.(Request)) }
}

// onCluster is the rule of a request that needs one operation on the cluster.
func onCluster[Request kmsg.Request](op kmsg.ACLOperation, refuse func(Request, error) kmsg.Response) rule {
	return needs(op, func(Request) resource { return theCluster }, refuse)
}

// needs is the rule of a request that needs one operation on one resource.
func needs[Request kmsg.Request](op kmsg.ACLOperation, on func(Request) resource, refuse func(Request, error) kmsg.Response) rule {
	return ruleFor(func(a access, req Request) verdict {
		if err := a.require(op, on(req)); err != nil {
			return verdict{refusal: refuse(req, err)}
		}
		return verdict{}
	})
}

func amending[Response kmsg.Response](amend func(Response)) verdict {
	return verdict{amend: func(resp kmsg.Response) { amend(resp.(Response)) }}
}

// appending is the verdict that adds refusals to a list in the response.
func appending[Response kmsg.Response, Answer any](refusals []Answer, list func(Response) *[]Answer) verdict {
	if len(refusals) == 0 {
		return verdict{}
	}
	return amending(func(resp Response) { *list(resp) = append(*list(resp), refusals...) })
}

// sift leaves in a request's list the items that judge lets through, and
// returns the answers to the others. An emptied list does not become nil, which
// in some requests asks for everything.
func sift[Item, Answer any](items *[]Item, judge func(Item) error, refuse func(Item, error) Answer) (refusals []Answer) {
	kept := (*items)[:0]
	for _, item := range *items {
		if err := judge(item); err != nil {
			refusals = append(refusals, refuse(item, err))
		} else {
			kept = append(kept, item)
		}
	}
	*items = kept
	return refusals
}

// each returns the answer to each item.
func each[Item, Answer any](items []Item, answer func(Item) Answer) []Answer {
	answers := make([]Answer, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}
