package cli

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/config"
	"github.com/klamm-io/klamm/internal/vfs"
)

// runningNode is a node that a start command runs. It writes NAME.json once it has locked NAME.lock, so a file whose
// lock is free is stale, and its pid is never signalled.
type runningNode struct {
	PID   int    `json:"pid"`
	Kind  string `json:"kind"`
	ID    int32  `json:"nodeId"`
	Roles string `json:"roles"`
	name  string // the path of its files, less their extension
}

// runningDir returns the directory of this user's nodes on this machine, which may share its home with others.
func runningDir() (string, error) {
	host, _ := os.Hostname()
	if cache, err := os.UserCacheDir(); err == nil {
		if dir := filepath.Join(cache, "klamm", "running-"+host); os.MkdirAll(dir, 0o700) == nil && isPrivate(dir) {
			return dir, nil
		}
	}
	dir := filepath.Join(os.TempDir(), "klamm-running-"+strconv.Itoa(os.Getuid())) // a service's user often has no home
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if !isPrivate(dir) {
		return "", fmt.Errorf("%s is not this user's alone; remove it, or give the user a home", dir)
	}
	return dir, nil
}

// enlist lets the stop commands find this process, until withdraw is called. withdraw is never nil.
func enlist(kind serverKind, settings *config.Node) (withdraw func(), err error) {
	dir, err := runningDir()
	if err != nil {
		return func() {}, err
	}
	n := runningNode{PID: os.Getpid(), Kind: kind.noun, ID: settings.ID, Roles: "broker,controller", name: filepath.Join(dir, rand.Text())}
	if !settings.IsController {
		n.Roles = "broker"
	} else if !settings.IsBroker {
		n.Roles = "controller"
	}
	lock, err := vfs.OS().Lock(n.name + ".lock")
	if err != nil {
		return func() {}, err
	}
	text, _ := json.Marshal(n)
	return func() {
		lock.Close()
		n.removeFiles()
	}, vfs.Replace(vfs.OS(), n.name+".json", text)
}

func (n runningNode) removeFiles() {
	_, _ = os.Remove(n.name+".json"), os.Remove(n.name+".lock")
}

// isRunning also clears away the files of a node that is not.
func (n runningNode) isRunning() bool {
	// Whoever tries a node's lock holds this one, so that the try is not taken for the node.
	for {
		turn, err := vfs.OS().Lock(filepath.Join(filepath.Dir(n.name), "turn"))
		if err == nil {
			defer turn.Close()
		}
		if !errors.Is(err, vfs.ErrLocked) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	lock, err := vfs.OS().Lock(n.name + ".lock")
	if err == nil {
		lock.Close()
		n.removeFiles()
	}
	return errors.Is(err, vfs.ErrLocked)
}

func runningNodes() (nodes []runningNode, err error) {
	dir, err := runningDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(filepath.Join(dir, entry.Name()), ".json"); ok {
			n := runningNode{name: name}
			if text, err := os.ReadFile(name + ".json"); err == nil && json.Unmarshal(text, &n) == nil && n.PID > 0 && n.isRunning() {
				nodes = append(nodes, n)
			}
		}
	}
	return nodes, err
}
