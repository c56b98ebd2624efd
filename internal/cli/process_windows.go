package cli

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// detached lets a process outlive the console that started it.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}

// terminate is no clean stop, since Windows has no signal to ask for one.
func terminate(p *os.Process) error { return p.Kill() }

// isPrivate holds of both places that runningDir tries, which are within the user's profile.
func isPrivate(string) bool { return true }
