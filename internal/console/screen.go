package console

import (
	"fmt"
	"image/color"
	"strconv"
	"strings"
	"unicode"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
)

// maxCell bounds the bytes of one character with its combining marks.
const maxCell = 64

// screen is a terminal's text, and what the page must know to encode keys.
type screen struct {
	Lines [][]span `json:"lines"`
	Cols  int      `json:"cols"`
	// Back is how far above the live screen this is, and History how far it can be.
	Back           int  `json:"back"`
	History        int  `json:"history"`
	CursorKeys     bool `json:"cursorKeys"`
	BracketedPaste bool `json:"bracketedPaste"`
}

// span is text in one style.
type span struct {
	Text string `json:"text"`
	look
}

type look struct {
	// A colour is #rrggbb, or the number of one of the sixteen named ones.
	Fg    string `json:"fg,omitempty"`
	Bg    string `json:"bg,omitempty"`
	Class string `json:"class,omitempty"`
	// Cells is set for a character that a font may draw at another width.
	Cells int `json:"cells,omitempty"`
}

// screen is called with mu held.
func (t *terminal) screen(back int) *screen {
	e := t.emulator
	s := &screen{Cols: e.Width(), CursorKeys: t.modes[ansi.ModeCursorKeys], BracketedPaste: t.modes[ansi.ModeBracketedPaste]}
	if !e.IsAltScreen() {
		s.History = e.ScrollbackLen()
	}
	s.Back = min(back, s.History)
	for y := -s.Back; y < e.Height()-s.Back; y++ {
		var line []span
		for x := 0; x < e.Width(); {
			cell := e.CellAt(x, y)
			if y < 0 {
				cell = e.ScrollbackCellAt(x, s.History+y)
			}
			if cell == nil {
				cell = &uv.EmptyCell
			}
			next := spanOf(cell, !e.CursorHidden() && e.CursorPosition() == uv.Pos(x, y))
			if n := len(line) - 1; n >= 0 && line[n].look == next.look && next.Cells == 0 {
				line[n].Text += next.Text
			} else {
				line = append(line, next)
			}
			x += max(cell.Width, 1)
		}
		s.Lines = append(s.Lines, line)
	}
	return s
}

func spanOf(cell *uv.Cell, cursor bool) span {
	s := span{Text: cell.Content, look: look{Fg: colour(cell.Style.Fg), Bg: colour(cell.Style.Bg)}}
	if s.Text == "" || len(s.Text) > maxCell || strings.ContainsFunc(s.Text, func(r rune) bool {
		return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	}) {
		s.Text = " "
	}
	if len(s.Text) > 1 {
		s.Cells = max(cell.Width, 1)
	}
	attrs := cell.Style.Attrs
	for _, a := range [...]struct {
		set   bool
		class string
	}{
		{attrs&uv.AttrBold != 0, "bold "}, {attrs&uv.AttrFaint != 0, "faint "}, {attrs&uv.AttrItalic != 0, "italic "},
		{attrs&uv.AttrReverse != 0, "reverse "}, {attrs&uv.AttrConceal != 0, "conceal "}, {attrs&uv.AttrStrikethrough != 0, "struck "},
		{cell.Style.Underline != 0, "underline "}, {cursor, "cursor "},
	} {
		if a.set {
			s.Class += a.class
		}
	}
	return s
}

func colour(c color.Color) string {
	switch c := c.(type) {
	case nil:
		return ""
	case ansi.BasicColor:
		return strconv.Itoa(int(c))
	case ansi.IndexedColor:
		if c < 16 {
			return strconv.Itoa(int(c))
		}
	}
	r, g, b, _ := c.RGBA()
	return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
}
