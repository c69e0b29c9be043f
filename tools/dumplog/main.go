// Dumplog prints and checks the files of a log directory, as Kafka's
// DumpLogSegments does. It is the same program as "klamm dump-log".
package main

import (
	"os"

	"github.com/klamm-mq/klamm/internal/cli/dumplog"
)

func main() {
	os.Exit(dumplog.Main(os.Args[1:], os.Stdout, os.Stderr))
}
