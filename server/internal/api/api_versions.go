package api

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
)

// From this version on, a client names its software.
const apiVersionsWithSoftware = 3

var softwarePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// Versions returns the served APIs and their versions, ordered by key.
func Versions() (versions []kmsg.ApiVersionsResponseApiKey) {
	for key, row := range table {
		if row != nil {
			versions = append(versions, kmsg.ApiVersionsResponseApiKey{ApiKey: int16(key), MaxVersion: row.schema().maxVersion})
		}
	}
	return versions
}

func (c call) handleAPIVersions(req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	validSoftware := softwarePattern.MatchString(req.ClientSoftwareName) && softwarePattern.MatchString(req.ClientSoftwareVersion)
	if req.Version >= apiVersionsWithSoftware && !validSoftware {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	}
	resp.ApiKeys = c.versions
	if _, asked := ibp.Tag(&req.UnknownTags, ibp.IgnoresCaseTag); asked && c.Store.IgnoresCase() {
		resp.UnknownTags.Set(ibp.IgnoresCaseTag, nil)
	}
	return resp
}

// unsupportedAPIVersions tells a newer client which versions of ApiVersions to
// try. It must be sent as version 0, which every client can read.
func unsupportedAPIVersions() kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = slices.DeleteFunc(Versions(), func(v kmsg.ApiVersionsResponseApiKey) bool { return v.ApiKey != kmsg.ApiVersions.Int16() })
	return resp
}
