package api

import "github.com/twmb/franz-go/pkg/kmsg"

// Row is a row of the table, for the tests outside the package.
type Row struct {
	Key                    kmsg.Key
	Name                   string
	MinVersion, MaxVersion int16
}

func Rows(role Role) []Row {
	return each(endpoints(role), func(e endpoint) Row { return Row{e.key, e.name(), e.minVersion, e.maxVersion} })
}
