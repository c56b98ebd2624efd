//go:build !linux

package rig

import (
	"errors"
	"os/exec"
)

func dieWithParent(*exec.Cmd) {}

// Pause is built for Linux only.
func (*Process) Pause() error { return errors.ErrUnsupported }

// Resume is built for Linux only.
func (*Process) Resume() error { return errors.ErrUnsupported }
