//go:build !unix

package node

// maxOpenLogFiles has no limit of the system to follow here.
func maxOpenLogFiles() int { return 1 << 12 }
