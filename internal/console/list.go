package console

import (
	"slices"
	"strconv"
	"strings"
)

const pageRows = 50

// list is one page of a list.
type list[T any] struct {
	Rows []T
	pager
}

// pager says where a page is in its list. Previous and Next are addresses, or empty.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// paginate returns the page that a key of the query names, or the nearest.
func paginate[T any](v *visit, key string, all []T) list[T] {
	last := max((len(all)+pageRows-1)/pageRows, 1)
	number, _ := strconv.Atoi(v.Field(key))
	number = min(max(number, 1), last)
	from, to := (number-1)*pageRows, min(number*pageRows, len(all))
	l := list[T]{Rows: all[from:to], pager: pager{First: from + 1, Last: to, Total: len(all)}}
	if number > 1 {
		l.Previous = v.With(key, strconv.Itoa(number-1))
	}
	if number < last {
		l.Next = v.With(key, strconv.Itoa(number+1))
	}
	return l
}

// mapRows returns a page with more said about each row.
func mapRows[T, U any](l list[T], describe func(T) U) list[U] {
	described := list[U]{pager: l.pager}
	for _, row := range l.Rows {
		described.Rows = append(described.Rows, describe(row))
	}
	return described
}

// search keeps the items whose text holds every word of the query's q, in any case.
func search[T any](v *visit, all []T, text func(T) string) []T {
	words := strings.Fields(strings.ToLower(v.Field("q")))
	return slices.DeleteFunc(all, func(item T) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(strings.ToLower(text(item)), word) })
	})
}

// known returns a pointer to a map's value, or nil, which a page shows as a dash.
func known[K comparable, V any](values map[K]V, key K) *V {
	if value, ok := values[key]; ok {
		return &value
	}
	return nil
}
