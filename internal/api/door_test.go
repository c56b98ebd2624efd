package api_test

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/klammtest"
)

func alterBrokers(c *rig.Conn, name, value string) int16 {
	return rig.Ask[*kmsg.IncrementalAlterConfigsResponse](c, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}).Resources[0].ErrorCode
}

// dialBare returns a socket that ends with the test.
func dialBare(t *testing.T, address string) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(rig.Patience))
	return socket
}

// knock returns a connection that is served, or nil.
func knock(t *testing.T, address string) net.Conn {
	t.Helper()
	socket := dialBare(t, address)
	_, _ = socket.Write(new(kmsg.RequestFormatter).AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 1))
	if _, err := socket.Read(make([]byte, 1)); err != nil {
		return nil
	}
	return socket
}

// loneConn returns a broker's address, and the only connection to it.
func loneConn(t *testing.T, settings map[string]string) (string, *rig.Conn) {
	t.Parallel()
	address := klammtest.NewCluster(t, 1, klammtest.WithSettings(settings)).Addr(1)
	c := rig.Dial(t, address)
	c.Describe("t")
	return address, c
}

func TestConnectionsPastALimitAreClosedUntilOneLeaves(t *testing.T) {
	for name, value := range map[string]string{
		"max.connections": "2", "listener.name.plaintext.max.connections": "2",
		"max.connections.per.ip": "2", "max.connections.per.ip.overrides": "[::2]:0, 127.0.0.1:2",
	} {
		t.Run(name, func(t *testing.T) {
			address, c := loneConn(t, nil)
			rig.ExpectCode(t, alterBrokers(c, name, "two"), kerr.InvalidRequest)
			rig.ExpectCode(t, alterBrokers(c, name, value), nil)
			second := knock(t, address)
			if second == nil || knock(t, address) != nil {
				t.Fatal("want room for two connections, and no more")
			}
			second.Close()
			rig.Eventually(t, func() error {
				if knock(t, address) == nil {
					return errors.New("refused")
				}
				return nil
			})
		})
	}
}

func TestAnOverrideLiftsTheLimitOfItsAddress(t *testing.T) {
	address, _ := loneConn(t, map[string]string{"max.connections.per.ip": "0", "max.connections.per.ip.overrides": "127.0.0.1:2"})
	if knock(t, address) == nil || knock(t, address) != nil {
		t.Error("want room for two connections, and no more")
	}
}

func TestAnAddressPastItsRateOfConnectionsIsRefused(t *testing.T) {
	address, c := loneConn(t, nil)
	setQuota(t, c, "ip", "::ffff:127.0.0.1", "connection_creation_rate", 1)
	began, served := time.Now(), 0
	for served < 1000 && knock(t, address) != nil {
		served++
	}
	if served < 10 || served > 10+int(time.Since(began).Seconds()) {
		t.Errorf("%d connections were served in %v, with ten saved up", served, time.Since(began))
	}
}

func TestNewConnectionsKeepToTheBrokersPace(t *testing.T) {
	address, c := loneConn(t, map[string]string{"quota.window.num": "2"})
	rig.ExpectCode(t, alterBrokers(c, "max.connection.creation.rate", "10"), nil)
	began := time.Now()
	for range 14 {
		if knock(t, address) == nil {
			t.Fatal("a connection was refused")
		}
	}
	if took := time.Since(began); took < 400*time.Millisecond {
		t.Errorf("14 connections, with ten saved up, took only %v", took)
	}
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	t.Parallel()
	cluster := klammtest.NewCluster(t, 1, klammtest.WithSettings(map[string]string{"connections.max.idle.ms": "300"}))
	socket, err := net.Dial("tcp", cluster.Addr(1))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(rig.Patience))
	if _, err := socket.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
