package console

import (
	"fmt"
	"strings"
)

// The picture's measures, in its own units.
const (
	boxWidth, boxHeight = 200, 56
	arrowLength         = 200
	rowHeight           = 84
	margin              = 4
)

// topology is the picture of some links: their sources on the left, then this cluster, then its standby.
type topology struct {
	Width, Height int
	Boxes         []box
	Arrows        []arrow
}

type box struct {
	X, Y          int
	Title, Detail string
	IsOwn         bool
}

type arrow struct {
	Link linkRow
	// Path is the line and its head. The label is centred on X, around Y.
	Path string
	X, Y int
}

func drawTopology(links []linkRow) topology {
	incoming, ownX := 0, margin
	for _, link := range links {
		if !link.IsOutgoing() {
			incoming, ownX = incoming+1, margin+boxWidth+arrowLength
		}
	}
	t := topology{Width: ownX + boxWidth + margin, Height: max(incoming, 1) * rowHeight}
	middle, y := t.Height/2, rowHeight/2
	own := box{X: ownX, Y: middle - boxHeight/2, Title: "This cluster", Detail: "destination", IsOwn: true}
	for _, link := range links {
		address, _, _ := strings.Cut(link.Source, ",")
		other := box{X: margin, Y: y - boxHeight/2, Title: shorten(address), Detail: "source"}
		if link.Role != "" {
			own.Detail, other.Detail = link.Role, "the other of the pair"
		}
		if link.IsOutgoing() {
			other.X, other.Y, other.Detail = ownX+boxWidth+arrowLength, own.Y, "standby"
			t.Width = other.X + boxWidth + margin
			t.Arrows = append(t.Arrows, drawArrow(link, ownX+boxWidth, middle, middle))
		} else {
			t.Arrows = append(t.Arrows, drawArrow(link, margin+boxWidth, y, middle))
			y += rowHeight
		}
		t.Boxes = append(t.Boxes, other)
	}
	t.Boxes = append(t.Boxes, own)
	return t
}

// drawArrow runs level under its label, and then bends to its end.
func drawArrow(link linkRow, x, fromY, toY int) arrow {
	bendX, endX := x+arrowLength-60, x+arrowLength-2
	path := fmt.Sprintf("M%d %d H%d C%d %[2]d %[4]d %d %d %[5]d H%[7]d m-7 -5 l7 5 l-7 5", x, fromY, bendX, bendX+24, toY, endX-10, endX)
	return arrow{Link: link, Path: path, X: (x + bendX) / 2, Y: fromY}
}

func shorten(text string) string {
	const most = 22
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}
