"""Options in the style of `qsub` and `bsub`: a word with one dash, then its values."""

from collections.abc import Mapping, Sequence
from itertools import chain

from qherd.schedulers.parsing import option_words


class Flags:
    """What a script's directives, and then the native arguments, say."""

    def __init__(self, lines: Sequence[str], native: Sequence[str] = ()) -> None:
        self._given: list[list[str]] = []
        for word in chain.from_iterable(option_words(lines, native)):
            if word.startswith("-"):
                self._given.append([word])
            elif self._given:
                self._given[-1].append(word)

    def __contains__(self, name: str) -> bool:
        return bool(self.every(name))

    def every(self, *names: str) -> list[str]:
        return [" ".join(values) for name, *values in self._given if name in names]

    def last(self, *names: str) -> str:
        return (self.every(*names) or [""])[-1]


def spell(flags: Mapping[str, object]) -> list[str]:
    """Arguments for the flags that have a value."""
    return [word for name, value in flags.items() if value for word in (name, str(value))]
