package users

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

type credentialInfo = kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo

// Describe lists the mechanisms and iterations of some users, or of all.
func (d *Directory) Describe(ctx context.Context, req *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	ctx, cancel := context.WithTimeout(ctx, d.opts.Timeout)
	defer cancel()
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	resp.Version = req.Version
	nodes, err := d.readAll(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = apierr.Code(unanswered(err)), apierr.Message(err)
		return resp
	}

	var names []string
	mentions := map[string]int{}
	for _, user := range req.Users {
		if mentions[user.Name]++; mentions[user.Name] == 1 {
			names = append(names, user.Name)
		}
	}
	if len(req.Users) == 0 {
		for name := range nodes {
			names = append(names, name)
		}
		slices.Sort(names)
	}
	for _, name := range names {
		infos, err := describe(nodes[name])
		switch {
		case name != "" && mentions[name] > 1:
			infos, err = nil, apierr.New(kerr.DuplicateResource, "user %q is named more than once", name)
		case infos != nil || err != nil:
		case len(req.Users) == 0:
			continue
		default:
			err = apierr.New(kerr.ResourceNotFound, "user %q has no SCRAM credential", name)
		}
		result := kmsg.NewDescribeUserSCRAMCredentialsResponseResult()
		result.User, result.CredentialInfos = name, infos
		result.ErrorCode, result.ErrorMessage = apierr.Code(err), apierr.Message(err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

// readAll returns the data of every user's node. It asks the store, so that a
// change that another broker has just confirmed is seen.
func (d *Directory) readAll(ctx context.Context) (map[string][]byte, error) {
	session := d.opts.Session()
	if err := session.Sync(ctx); err != nil {
		return nil, err
	}
	paths, err := session.Children(ctx, znode.UserConfigsPath)
	if err != nil && !errors.Is(err, znode.ErrNoNode) {
		return nil, err
	}
	for i, name := range paths {
		paths[i] = znode.UserConfigsPath + "/" + name
	}
	nodes, err := znode.GetAll(ctx, session, paths)
	byUser := make(map[string][]byte, len(nodes))
	for _, node := range nodes {
		if user, ok := userAt(node.Path); ok {
			byUser[user] = node.Data
		}
	}
	return byUser, err
}

func describe(node []byte) ([]credentialInfo, error) {
	values, err := znode.DecodeConfig(node)
	if err != nil {
		return nil, err
	}
	var infos []credentialInfo
	for _, m := range scram.Mechanisms() {
		text, present := values[m.String()]
		if !present {
			continue
		}
		credential, err := scram.DecodeCredential(text)
		if err != nil {
			return nil, err
		}
		info := kmsg.NewDescribeUserSCRAMCredentialsResponseResultCredentialInfo()
		info.Mechanism, info.Iterations = int8(m), credential.Iterations
		infos = append(infos, info)
	}
	return infos, nil
}
