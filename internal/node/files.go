package node

// maxOpenLogFiles and maxConnections divide the process's descriptors, so that no flood of either starves the other.
func maxOpenLogFiles() int { return int(min(descriptorLimit()/5*2, 1<<16)) }

func maxConnections() int {
	limit := int(min(descriptorLimit(), 1<<30))
	return limit - maxOpenLogFiles() - limit/20
}
