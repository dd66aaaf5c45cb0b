"""Draws a titled list of rows in columns, whose selection stays on its item as the rows change."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList

from ax.screens import plain_text
from ax.screens.top.rows import QUIET, Cell, Row

_GAP = 2
_LEGIBLE = 10


class Pane(OptionList):
    """This is not a `DataTable`, because that cannot fit its columns to the screen."""

    ALLOW_MAXIMIZE = True
    DEFAULT_CSS = """
    Pane, Pane:focus {
        height: auto;
        padding: 0;
        border: none;
        border-top: solid $foreground 25%;
        border-title-color: $foreground;
        border-title-style: bold;
        background: $background;
        background-tint: transparent;
        scrollbar-size-vertical: 1;
        scrollbar-gutter: stable;
        text-wrap: nowrap;
        text-overflow: ellipsis;
        & > .option-list--option-highlighted {
            color: $foreground;
            background: $primary 35%;
            text-style: none;
        }
    }
    Pane:focus { border-top: heavy $primary; border-title-color: $text-primary; }
    Pane:nocolor > .option-list--option-highlighted { text-style: reverse; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "select", "Read"),
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]

    def __init__(self, id: str, nothing: str, *, sliding: bool = False, spare_last: bool = False) -> None:
        """In a `sliding` pane new rows push old ones out, which must not take the selection away.

        With `spare_last`, the last column is left out where it would take room from the others.
        """
        super().__init__(id=id)
        self.rows: list[Row] = []
        self._nothing = nothing
        self._sliding = sliding
        self._spare_last = spare_last
        self._title = ""
        self._key: str | None = None
        self._drawn: list[tuple[tuple[Cell, ...], list[int]]] = []

    @property
    def selected(self) -> Row | None:
        return self.rows[self.highlighted] if self.rows and self.highlighted is not None else None

    def show(self, title: str, rows: Sequence[Row], select: str | None = None) -> None:
        if title != self._title:
            self._title, self.border_title = title, plain_text.line(title)
        selected, before = self.selected, self.rows
        self._key = select or (selected.key if selected else self._key)
        self.rows = list(rows)
        if self._sliding and selected and all(one.key != self._key for one in rows):
            self.rows.append(selected)
        if self.rows != before or select or not self._drawn:
            self._draw()

    def enter(self) -> None:
        if self.highlighted is None:
            self._select(0)

    def on_resize(self) -> None:
        self._key = self.selected.key if self.selected else self._key
        self._draw()

    def on_focus(self) -> None:
        self.enter()

    def on_blur(self) -> None:
        """A pane that is not in use shows its first rows, which are the newest or the worst."""
        if self.screen.focused is not self and self.selected:
            self._key, self.highlighted = self.selected.key, None
            self.scroll_home(animate=False)

    def _draw(self) -> None:
        place, top = self.highlighted or 0, self.scroll_y
        cells = [one.cells for one in self.rows] or [((self._nothing, QUIET),)]
        room = self.scrollable_content_region.width
        widths = _widths(cells, room - (0 if self._spare_last else _LEGIBLE))
        if self._spare_last and _span(widths) > room - _LEGIBLE:
            cells = [(*one[:-1], ("", "")) if len(one) > 1 else one for one in cells]
        drawn = [(one, widths) for one in cells]
        if len(drawn) == len(self._drawn):  # This holds on most ticks, and spares a new layout.
            for index, (old, new) in enumerate(zip(self._drawn, drawn, strict=True)):
                if old != new:
                    self.replace_option_prompt_at_index(index, _line(*new))
        else:
            self.set_options(itertools.starmap(_line, drawn))
            self.scroll_y = top
        self._drawn = drawn
        # Only the user selects a row, because the view follows the selection and would hide urgent new rows.
        if self.screen.focused is self and self._key is not None:
            self._select(place)
        else:
            self.highlighted = None

    def _select(self, otherwise: int) -> None:
        place = next((index for index, one in enumerate(self.rows) if one.key == self._key), otherwise)
        self.highlighted = place if self.rows else None


def _widths(rows: Sequence[Sequence[Cell]], room: int) -> list[int]:
    """Return the width of every column but the last, which takes what is left. The widest shrink first."""
    columns = itertools.zip_longest(*(cells[:-1] for cells in rows), fillvalue=("", ""))
    widths = [
        min(
            max(0, room // 2),
            max(plain_text.line(words).cell_length for words in {words for words, _ in column}),
        )
        for column in columns
    ]
    while any(widths) and _span(widths) > room:
        widths[widths.index(max(widths))] -= 1
    return widths


def _span(widths: Sequence[int]) -> int:
    return sum(width + _GAP for width in widths if width)


def _line(cells: Sequence[Cell], widths: Sequence[int]) -> Content:
    fitted = (
        plain_text.line(*cell).truncate(width, ellipsis=True, pad=True)
        for cell, width in zip(cells[:-1], widths, strict=False)
        if width
    )
    return Content(" " * _GAP).join([*fitted, plain_text.line(*cells[-1])])
