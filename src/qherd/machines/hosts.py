"""Host names, and ranges of them such as `n[01-64]`."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from qherd.model.errors import Invalid

MOST_HOSTS = 100_000
_LONGEST_NAME = 253
_NAME = re.compile(rf"[\w:][\w.:-]{{0,{_LONGEST_NAME - 1}}}", re.ASCII)
_RANGE = r"\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\]"
_TERM = re.compile(rf"(?>(?:[\w.:-]|{_RANGE})+)", re.ASCII)


def is_host_name(text: str) -> bool:
    """Such a name means only itself to a shell, and is no option to ssh."""
    return bool(_NAME.fullmatch(text))


def expand(text: str) -> list[str]:
    """The names in `n[01-04],gpu7`."""
    if is_host_name(text):
        return [text]
    terms = _TERM.findall(text)
    if not terms or ",".join(terms) != text:
        raise _not_hosts(text)
    if any(len(re.sub(_RANGE, "0", term)) > _LONGEST_NAME for term in terms):
        raise _not_hosts(text)
    # Counted first, since expanding a mistyped range could take all the memory there is.
    if sum(prod(map(_size, re.findall(_RANGE, term))) for term in terms) > MOST_HOSTS:
        raise Invalid(f"{text[:80]!r} names more than the limit of {MOST_HOSTS:,} hosts")
    try:
        names = list(dict.fromkeys(name for term in terms for name in _names(term)))
    except ValueError:
        raise _not_hosts(text) from None
    if not all(map(is_host_name, names)):
        raise _not_hosts(text)
    return names


def fold(names: Iterable[str]) -> str:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    given = list(names)
    if len(given) > 1 and all(map(is_host_name, given)):
        with contextlib.suppress(NodeSetException, ValueError):
            return str(NodeSet(",".join(given), resolver=RESOLVER_NOGROUP))
    return ",".join(given)


def _names(term: str) -> Iterator[str]:
    """As Slurm reads it. To `NodeSet`, `n1[2-27]` would be all of n12 to n127."""
    parts = re.split(f"({_RANGE})", term)
    return map("".join, product(*(_numbers(p) if p.startswith("[") else [p] for p in parts)))


def _numbers(brackets: str) -> Iterator[str]:
    for span in brackets[1:-1].split(","):
        first, last = span.partition("-")[0], span.rpartition("-")[2]
        spelt = [f"{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]
        if spelt[-1:] != [last]:
            raise ValueError(span)
        yield from spelt


def _size(brackets: str) -> int:
    spans = (span.split("-") for span in brackets[1:-1].split(","))
    return sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in spans)


def _not_hosts(text: str) -> Invalid:
    return Invalid(f"{text[:80]!r} is not a host name, an address or a range such as n[01-64]")
