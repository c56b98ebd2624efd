package klamm_test

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
	link        = regexp.MustCompile(`\]\(([^):]+)\)|src="([^":]+)"`)
	pageInCode  = regexp.MustCompile(`docs/[a-z-]+\.md`)
)

func readText(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// anchors returns those that GitHub gives to the headings of a page.
func anchors(page string) map[string]bool {
	all := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		anchor := base
		for n := 1; all[anchor]; n++ {
			anchor = base + "-" + strconv.Itoa(n)
		}
		all[anchor] = true
	}
	return all
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages, _ := fs.Glob(os.DirFS("."), "docs/*.md")
	linked := map[string]bool{}
	for _, page := range append(pages, "README.md") {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(readText(t, page), ""), -1) {
			file, anchor, _ := strings.Cut(match[1]+match[2], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !anchors(readText(t, target))[anchor] {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
	for _, page := range pages {
		if !linked[page] {
			t.Errorf("nothing links to %s", page)
		}
	}
}

func TestTheCodeNamesOnlyPagesThatExist(t *testing.T) {
	for _, dir := range []string{"cmd", "internal", "packaging", "test"} {
		err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			for _, page := range pageInCode.FindAllString(readText(t, name), -1) {
				if _, err := os.Stat(page); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
}
