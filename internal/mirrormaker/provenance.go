package mirrormaker

import (
	"bytes"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// originHeader says where a record was copied from, as "cluster id/partition/offset". Each mirror adds one.
const originHeader = "klamm.origin"

func appendOrigin(dst []byte, clusterID string, r *kgo.Record) []byte {
	dst = strconv.AppendInt(append(append(dst, clusterID...), '/'), int64(r.Partition), 10)
	return strconv.AppendInt(append(dst, '/'), r.Offset, 10)
}

// originIn returns where a record lay in a cluster, if it has been there.
func originIn(r *kgo.Record, clusterID string) (partition int32, offset int64, ok bool) {
	for _, header := range r.Headers {
		value := header.Value
		if header.Key != originHeader || len(value) <= len(clusterID) || string(value[:len(clusterID)]) != clusterID || value[len(clusterID)] != '/' {
			continue
		}
		partitionText, offsetText, _ := bytes.Cut(value[len(clusterID)+1:], []byte("/"))
		index, partitionErr := strconv.ParseInt(string(partitionText), 10, 32)
		offset, offsetErr := strconv.ParseInt(string(offsetText), 10, 64)
		if partitionErr == nil && offsetErr == nil {
			return int32(index), offset, true
		}
	}
	return 0, 0, false
}
