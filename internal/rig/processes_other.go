//go:build !linux

package rig

import (
	"errors"
	"os/exec"
)

// DieWithParent is built for Linux only.
func DieWithParent(*exec.Cmd) {}

// Pause is built for Linux only.
func (*Process) Pause() error { return errors.ErrUnsupported }

// Resume is built for Linux only.
func (*Process) Resume() error { return errors.ErrUnsupported }
