"""Writing to a terminal, where other people's text must stay text."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_SPINNER_DELAY = 0.4


def plain(text: str) -> str:
    """Spells out control characters, so that none acts on the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.expandtabs().split("\n")))


def has_colour(stream: IO[str]) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def painted(text: str, colour: str | None) -> str:
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if colour else text


def width() -> int | None:
    """Null for a pipe or a file, which get everything."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return int(columns) or None
    return (os.get_terminal_size().columns or None) if sys.stdout.isatty() else None


def warn(message: str) -> None:
    sys.stdout.flush()
    print(f"qherd: {plain_lines(message)}", file=sys.stderr)


class JobOutput:
    """Passes bytes on unchanged, except that a terminal gets no control codes but colours."""

    _UNSAFE = re.compile(r"\x1b(?!\[[\d;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")

    def __init__(self, stream: IO[str]) -> None:
        from codecs import getincrementaldecoder

        self._stream = stream
        self._decode = getincrementaldecoder("utf-8")("replace").decode

    def write(self, data: bytes) -> None:
        if self._stream.isatty():
            self._stream.write(self._UNSAFE.sub(lambda found: plain(found[0]), self._decode(data)))
        else:
            self._stream.flush()
            self._stream.buffer.write(data)  # type: ignore[attr-defined]
        self._stream.flush()


@contextlib.contextmanager
def spinner(text: str) -> Iterator[Callable[[str], None]]:
    """Shows, and yields a way to change, what is being waited for, if that takes a while."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    done, shown = threading.Event(), [text]

    def spin() -> None:
        if done.wait(_SPINNER_DELAY):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        wheel = Spinner("dots")

        def frame() -> Spinner:
            wheel.update(text=Text(plain(shown[0]), no_wrap=True))
            return wheel

        console = Console(stderr=True)
        with Live(get_renderable=frame, console=console, transient=True, redirect_stdout=False):
            done.wait()

    thread = threading.Thread(target=spin, daemon=True)
    thread.start()
    try:
        yield lambda new: shown.__setitem__(0, new)
    finally:
        done.set()
        thread.join()
