package api

import (
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/metadata"
	"github.com/klamm-io/klamm/internal/protocol"
)

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (c *conn) apiVersions(req *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	c.isLibrdkafka = isLibrdkafka(req.ClientSoftwareName, req.ClientSoftwareVersion)
	c.isOperator = c.isOperator || req.ClientSoftwareName == protocol.OperatorSoftware
	resp, image := kmsg.NewPtrApiVersionsResponse(), c.image()
	switch {
	case req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)),
		(req.ClusterID == nil) != (req.NodeID == -1):
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	case req.ClusterID != nil && (*req.ClusterID != image.PublicClusterID() || req.NodeID != c.Node.ID):
		// The client reached another node than its metadata promised.
		resp.ErrorCode = kerr.RebootstrapRequired.Code
		return resp
	}
	resp.ApiKeys = c.listed

	supported := metadata.SupportedFeatures()
	for _, name := range slices.Sorted(maps.Keys(supported)) {
		// Clients before version 4 fail on a feature whose range starts at 0.
		if levels := supported[name]; levels.Min > 0 || req.Version >= 4 {
			resp.SupportedFeatures = append(resp.SupportedFeatures,
				kmsg.ApiVersionsResponseSupportedFeature{Name: name, MinVersion: levels.Min, MaxVersion: levels.Max})
		}
	}
	finalized := image.Features()
	resp.FinalizedFeaturesEpoch = image.FeaturesEpoch()
	for _, name := range slices.Sorted(maps.Keys(finalized)) {
		if level := finalized[name]; level > 0 {
			resp.FinalizedFeatures = append(resp.FinalizedFeatures,
				kmsg.ApiVersionsResponseFinalizedFeature{Name: name, MinVersionLevel: level, MaxVersionLevel: level})
		}
	}
	return resp
}

// unsupportedAPIVersions answers a client that is newer than this node, in the layout that every client reads.
func unsupportedAPIVersions(e *endpoint) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: e.key.Int16(), MinVersion: e.minVersion, MaxVersion: e.maxVersion}}
	return resp
}
