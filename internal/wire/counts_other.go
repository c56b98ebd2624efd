//go:build !linux

package wire

import "net"

// takenBytes is known only on Linux. Elsewhere a write shows its progress as each piece ends.
func takenBytes(net.Conn) int64 { return 0 }

func hasArrived(net.Conn) bool { return false }
