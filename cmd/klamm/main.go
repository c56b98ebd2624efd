// Command klamm is the broker, the controller and the command-line tools.
package main

import (
	"os"

	"github.com/klamm-io/klamm/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
