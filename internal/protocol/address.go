package protocol

import (
	"net"
	"strconv"
)

// Address joins a host and a port, which Kafka's messages keep apart, for dialling.
func Address[Port int32 | uint16](host string, port Port) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
