package config

import (
	"path/filepath"
	"strings"
	"unicode"
)

func (l *loader) directories() error {
	key := "log.dirs"
	if _, ok := l.given[key]; !ok { // a blank one is a template that was not filled in, and the default would hide the data
		key = "log.dir"
	}
	dirs := l.values.List(key)
	if len(dirs) == 0 {
		return l.errorf(key, "must name a directory")
	}
	seen := map[string]bool{}
	for _, dir := range dirs {
		if err := l.checkPath(key, dir); err != nil {
			return err
		}
		if seen[filepath.Clean(dir)] {
			return l.errorf(key, "names %s twice", dir)
		}
		seen[filepath.Clean(dir)] = true
	}
	l.node.LogDirs, l.node.MetadataLogDir = dirs, dirs[0]
	if dir := l.values.String("metadata.log.dir"); dir != "" {
		l.node.MetadataLogDir = dir
		return l.checkPath("metadata.log.dir", dir)
	}
	return nil
}

// checkPath refuses the slips that would put the data in a directory that nobody meant.
func (l *loader) checkPath(key, path string) error {
	switch {
	case strings.ContainsFunc(path, unicode.IsControl):
		return l.errorf(key, `%q holds a control character; write \\ for a backslash, or use /`, path)
	case strings.ContainsAny(path[:1], `"'`):
		return l.errorf(key, "%s must be written without quotes", path)
	case strings.Contains(path, " #"):
		return l.errorf(key, "%q: a comment must have a line of its own", path)
	case strings.Contains(path, "${"), path == "~", strings.HasPrefix(path, "~/"):
		return l.errorf(key, "%q: variables and ~ are not expanded; write the path in full", path)
	}
	return nil
}
