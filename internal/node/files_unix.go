//go:build unix

package node

import "syscall"

// maxOpenLogFiles gives the logs half of the process's descriptors, and leaves the rest to connections.
func maxOpenLogFiles() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 128
	}
	return int(min(limit.Cur/2, 1<<16))
}
