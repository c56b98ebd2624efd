package cli

import (
	"cmp"
	"fmt"
	"unicode/utf8"
)

// table collects rows, the first of which is the heading.
type table struct {
	rows      [][]string
	minWidths []int  // of the first columns, or the last of them for the rest
	separator string // a space, unless set
	blank     string // what stands for an empty cell
}

// columns are cells that add spreads over the row.
type columns []any

// onlyIf returns columns that are there only on a condition.
func onlyIf(condition bool, cells ...any) columns {
	if !condition {
		return nil
	}
	return cells
}

func (t *table) add(cells ...any) { t.rows = append(t.rows, t.texts(cells)) }

func (t *table) texts(cells []any) (row []string) {
	for _, cell := range cells {
		if several, ok := cell.(columns); ok {
			row = append(row, t.texts(several)...)
		} else {
			row = append(row, cmp.Or(printable(fmt.Sprint(cell)), t.blank))
		}
	}
	return row
}

// printTable pads each column but the last to its widest cell.
func (s *session) printTable(t *table) {
	widths := map[int]int{}
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
			if len(t.minWidths) > 0 {
				widths[i] = max(widths[i], t.minWidths[min(i, len(t.minWidths)-1)])
			}
		}
	}
	for _, row := range t.rows {
		for i, cell := range row[:len(row)-1] {
			s.printf("%-*s"+cmp.Or(t.separator, " "), widths[i], cell)
		}
		s.printf("%s\n", row[len(row)-1])
	}
}
