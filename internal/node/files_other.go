//go:build !unix

package node

// descriptorLimit is a choice, since these systems set none.
func descriptorLimit() uint64 { return 1 << 16 }
