package wire

import (
	"bytes"
	"context"
	"io"
	"time"
)

// IsZooKeeper asks with the one four-letter command that every ZooKeeper allows unless told otherwise.
func IsZooKeeper(ctx context.Context, dial Dialer, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := dial(ctx, address)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, _ = io.WriteString(conn, "srvr")
	answer, _ := io.ReadAll(io.LimitReader(conn, 256))
	return bytes.Contains(bytes.ToLower(answer), []byte("zookeeper")) || bytes.HasPrefix(answer, []byte("srvr is not executed"))
}
