"""Sorting records, and taking a page from several sorted lists without merging them all."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cmp_to_key
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct

from qherd.model.errors import Invalid

Record = TypeVar("Record", bound=Struct)
_DIGITS = re.compile(r"(\d+)")
_NATURALLY_SORTED = ("id", "name")


class Term(Struct, frozen=True):
    """Records whose key is null come last, in either direction."""

    key: Callable[[Any], Any]
    descending: bool = False


def parse_order(kind: type[Struct], order: str) -> list[Term]:
    """Fields such as `queue,-cpus`, where a minus reverses."""
    fields = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    terms: dict[str, Term] = {}
    for word in map(str.strip, order.split(",")):
        if not (name := fields.get(word.removeprefix("-"))):
            raise Invalid(f"cannot sort by {word!r}; the fields are {', '.join(fields)}")
        key = _natural(name) if name in _NATURALLY_SORTED else attrgetter(name)
        terms.setdefault(name, Term(key, word.startswith("-")))
    return list(terms.values())


def sort_records(records: Iterable[Record], kind: type[Record], order: str) -> list[Record]:
    try:
        return ordered(records, parse_order(kind, order))
    except TypeError:
        raise Invalid(f"cannot sort by {order}: it takes fields with single values") from None


def ordered(records: Iterable[Record], terms: Sequence[Term]) -> list[Record]:
    """Several stable sorts on plain keys take half the time of one on a tuple."""
    result = list(records)
    for term in reversed(terms):
        keys = list(map(term.key, result))
        known = [place for place, key in enumerate(keys) if key is not None]
        known.sort(key=keys.__getitem__, reverse=term.descending)
        if len(known) < len(keys):
            known += [place for place, key in enumerate(keys) if key is None]
        result = list(map(result.__getitem__, known))
    return result


def merged_page(
    runs: Sequence[list[Record]], terms: Sequence[Term], start: int, stop: int
) -> list[Record]:
    """A slice of what `ordered` would make of the runs joined, each of which is in that order."""
    runs = [run for run in runs if run]
    if len(runs) == 1:
        return runs[0][start:stop]
    shares = zip(runs, _cut(runs, terms, start), _cut(runs, terms, stop), strict=True)
    return ordered((record for run, first, end in shares for record in run[first:end]), terms)


def _cut(runs: Sequence[list[Record]], terms: Sequence[Term], count: int) -> list[int]:
    """How many of each run's records are among the first `count` of all."""
    key = cmp_to_key(lambda one, other: _compare(terms, one, other))
    low, high = [0] * len(runs), [min(len(run), count) for run in runs]
    while sum(low) < count < sum(high):
        widest = max(range(len(runs)), key=lambda n: high[n] - low[n])
        middle = (low[widest] + high[widest]) // 2
        pivot = key(runs[widest][middle])
        before = [
            (bisect_right if n < widest else bisect_left)(run, pivot, low[n], high[n], key=key)
            for n, run in enumerate(runs)
        ]
        before[widest] = middle
        if sum(before) < count:
            low = before
            low[widest] += 1
        else:
            high = before
    return low if sum(low) == count else high


def _compare(terms: Sequence[Term], one: object, other: object) -> int:
    for term in terms:
        first, second = term.key(one), term.key(other)
        if first != second:
            if first is None or second is None:
                return 1 if first is None else -1
            return -1 if (first < second) != term.descending else 1
    return 0


def _natural(name: str) -> Callable[[Struct], str]:
    def key(record: Struct) -> str:
        text: str = getattr(record, name)
        if text.isdecimal():
            return text.zfill(20)
        pieces = _DIGITS.split(text)
        for place in range(1, len(pieces), 2):
            pieces[place] = pieces[place].zfill(20)
        return "".join(pieces)

    return key
