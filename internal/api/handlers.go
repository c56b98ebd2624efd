package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/protocol"
	"github.com/klamm-io/klamm/internal/wire"
)

type handler func(c *conn, call *wire.Call) error

// decoded adapts a method that answers one kind of request.
func decoded[Request kmsg.Request, Response kmsg.Response](answer func(*conn, Request) Response) handler {
	return func(c *conn, call *wire.Call) error {
		req, err := call.Decode()
		if err == nil {
			err = checkMentions(req)
		}
		if err != nil {
			return err
		}
		resp := c.guarded(req, func() kmsg.Response { return answer(c, req.(Request)) })
		c.audit(req, resp)
		return c.reply(call, resp)
	}
}

func toGroups[Request kmsg.Request, Response kmsg.Response](answer func(*Groups, context.Context, Caller, Request) Response) handler {
	return decoded(func(c *conn, req Request) Response {
		return answer(c.Groups, c.Context(), Caller{ClientID: c.clientID, Host: c.caller.Host}, req)
	})
}

func toController(c *conn, call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	resp, err := c.Controller.Serve(c.Conn, req)
	if err != nil {
		return err
	}
	return call.Reply(resp)
}

var forwarded = decoded((*conn).forward)

// ifActive serves an admin request on the controller's listener. Any but the active controller sends the client on.
func ifActive(c *conn, call *wire.Call) error {
	req, err := call.Decode()
	if err != nil {
		return err
	}
	var fault error
	resp := c.guarded(req, func() kmsg.Response {
		resp, err := c.Controller.Serve(c.Conn, req)
		if err == nil {
			return resp
		}
		if isStandbyRefusal(err) {
			return failed(req, err)
		}
		if !errors.Is(err, kerr.NotController) {
			fault = err
		}
		return failed(req, protocol.Errorf(kerr.NotController, "Controller %d is not the active one.", c.Node.ID))
	})
	if fault != nil {
		return fault
	}
	c.audit(req, resp)
	resp.SetVersion(call.Version)
	return call.Reply(resp)
}

// each returns the answer to every item of a request.
func each[Item, Answer any](items []Item, answer func(Item) Answer) []Answer {
	answers := make([]Answer, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}
