package server

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// From this version on, a client names its software.
const apiVersionsWithSoftware = 3

var softwarePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func apiVersions(req *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	wellNamed := softwarePattern.MatchString(req.ClientSoftwareName) && softwarePattern.MatchString(req.ClientSoftwareVersion)
	if req.Version >= apiVersionsWithSoftware && !wellNamed {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	}
	resp.ApiKeys = protocol.Versions()
	return resp
}

// apiVersionsTooNew tells a newer client which versions of ApiVersions to try,
// in version 0, which every client can read.
func apiVersionsTooNew() *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = slices.DeleteFunc(protocol.Versions(), func(api kmsg.ApiVersionsResponseApiKey) bool {
		return api.ApiKey != kmsg.ApiVersions.Int16()
	})
	return resp
}
