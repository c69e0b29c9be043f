package users

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/scram"
)

type credentialInfo = kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo

// Describe lists the mechanisms and iterations of some users, or of all.
func (admin *Admin) Describe(ctx context.Context, req *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	ctx, cancel := context.WithTimeout(ctx, admin.Timeout)
	defer cancel()
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	resp.Version = req.Version
	// A change that another broker has just confirmed must be seen.
	if err := admin.Store.CatchUp(ctx); err != nil {
		resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err)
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
		names = admin.Cache.names()
	}
	for _, name := range names {
		infos, err := describe(admin.Cache.get(name))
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

func describe(c Credentials) (infos []credentialInfo, err error) {
	for _, m := range scram.Mechanisms() {
		if credential, present := c.ByMechanism[m]; present && c.Err == nil {
			info := kmsg.NewDescribeUserSCRAMCredentialsResponseResultCredentialInfo()
			info.Mechanism, info.Iterations = int8(m), credential.Iterations
			infos = append(infos, info)
		}
	}
	return infos, c.Err
}
