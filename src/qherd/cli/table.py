"""Tables that fit the terminal."""

import sys
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from qherd.cli import terminal

Row = TypeVar("Row")
_GAP = "  "
_TONES = {
    "green": "ok up running completed",
    "yellow": "stale pending held suspended waiting submitting unknown defined drained",
    "red": "unreachable needs_login down failed timeout gone refused unsettled",
}
_COLOUR_OF = {word: colour for colour, words in _TONES.items() for word in words.split()}


class Column(Generic[Row]):
    def __init__(
        self,
        heading: str,
        value: Callable[[Row], object],
        *,
        right: bool = False,
        least: int | None = None,
        spare: int = 0,
        coloured: bool = False,
    ) -> None:
        """It may be cut down to `least`. The columns with the highest `spare` are dropped first,
        and any such column is dropped if it is empty."""
        self.heading, self.value, self.right = heading, value, right
        self.least, self.spare, self.coloured = least, spare, coloured


def render(columns: Sequence[Column[Row]], rows: Sequence[Row]) -> list[str]:
    cells = {
        column: [column.heading, *(_cell(value) for value in map(column.value, rows))]
        for column in columns
    }
    widths = {
        column: max(map(_length, texts))
        for column, texts in cells.items()
        if not column.spare or texts.count("-") < len(rows)
    }
    if limit := terminal.width():
        _fit(widths, limit)
    colour = terminal.has_colour(sys.stdout)
    aligned = [[_aligned(text, w, c, colour) for text in cells[c]] for c, w in widths.items()]
    lines = [_GAP.join(line).rstrip() for line in zip(*aligned, strict=True)]
    return [terminal.painted(lines[0], "bold" if colour else None), *lines[1:]]


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else terminal.plain(str(value))


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fit(widths: dict[Column[Row], int], limit: int) -> None:
    def excess(sizes: Sequence[int]) -> int:
        return sum(sizes) + len(_GAP) * (len(sizes) - 1) - limit

    def floor(column: Column[Row]) -> int:
        return min(column.least or widths[column], widths[column])

    for column in sorted((c for c in widths if c.spare), key=lambda c: -c.spare):
        if excess([floor(c) for c in widths]) > 0:
            del widths[column]
    floors = {column: floor(column) for column in widths}
    while excess(list(widths.values())) > 0 and max(widths.values()) > 1:
        widest = max(widths, key=lambda c: (widths[c] > floors[c], widths[c]))
        widths[widest] = min(widths[widest] - 1, limit)


def _aligned(text: str, width: int, column: Column[Row], colour: bool) -> str:
    if _length(text) > width:
        text = text[: width - 1]
        while _length(text) >= width:
            text = text[:-1]
        text += "…"
    padding = " " * (width - _length(text))
    if colour and column.coloured:
        text = terminal.painted(text, _COLOUR_OF.get(text.partition(" ")[0]))
    return padding + text if column.right else text + padding
