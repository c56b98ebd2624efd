package client_test

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/client"
)

// serve returns the address of a server that hands each connection to a function and then closes it.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// broker answers ApiVersions and Metadata. Without metadata it answers once, as Kafka does before a login.
func broker(metadata *kmsg.MetadataResponse) func(net.Conn) {
	versions := &kmsg.ApiVersionsResponse{ApiKeys: []kmsg.ApiVersionsResponseApiKey{{ApiKey: 0}, {ApiKey: 3, MinVersion: 1, MaxVersion: 1}, {ApiKey: 18, MaxVersion: 3}}}
	return func(conn net.Conn) {
		for size := uint32(0); binary.Read(conn, binary.BigEndian, &size) == nil; {
			request := make([]byte, size)
			_, _ = io.ReadFull(conn, request)
			var body []byte
			if request[1] == 18 {
				reply := *versions
				reply.Version = int16(request[3])
				body = reply.AppendTo(nil)
			} else {
				body = metadata.AppendTo(nil)
			}
			_, _ = conn.Write(append(append(binary.BigEndian.AppendUint32(nil, uint32(4+len(body))), request[4:8]...), body...))
			if metadata == nil {
				return
			}
		}
	}
}

func TestConnectSaysWhyItFailed(t *testing.T) {
	zookeeper := func(conn net.Conn) {
		word := make([]byte, 4)
		if _, _ = io.ReadFull(conn, word); string(word) == "srvr" {
			_, _ = io.WriteString(conn, "Zookeeper version: 3.5.10\n")
		}
	}
	elsewhere := &kmsg.MetadataResponse{Version: 1, Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "127.0.0.1", Port: 1}}}
	for _, c := range []struct{ server, protocol, want string }{
		{"127.0.0.1:1", "PLAINTEXT", "check that the server runs"},
		{serve(t, zookeeper), "PLAINTEXT", "Klamm does not speak ZooKeeper's protocol"},
		{serve(t, func(net.Conn) {}), "PLAINTEXT", "does not answer in Kafka's protocol"},
		{serve(t, func(net.Conn) {}), "SSL", "check that this listener speaks TLS"},
		{serve(t, broker(nil)), "PLAINTEXT", "wants a login"},
		{serve(t, broker(elsewhere)), "PLAINTEXT", "advertised.listeners"},
	} {
		properties, _ := client.Read("", "--p", []string{"bootstrap.servers=" + c.server, "security.protocol=" + c.protocol})
		if _, err := client.Connect(t.Context(), client.Admin, properties, func(string) {}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestASilentServerIsNamedWhileItIsAwaitedAndAfterwards(t *testing.T) {
	t.Parallel()
	server := serve(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	properties, _ := client.Read("", "--p", []string{"bootstrap.servers=" + server, "request.timeout.ms=2000"})
	notices := make(chan string, 8)
	_, err := client.Connect(t.Context(), client.Admin, properties, func(notice string) { notices <- notice })
	if err == nil || !strings.Contains(err.Error(), "until it reaches its controller quorum") {
		t.Errorf("got %v, want a word on the quorum", err)
	}
	if len(notices) != 1 || <-notices != "waiting for an answer from "+server {
		t.Error("want one notice that names the server")
	}
}
