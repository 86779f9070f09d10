"""Host names, and ranges of them such as `n[01-64]`."""

import contextlib
import re
from collections.abc import Iterable
from math import prod
from typing import Any

from qherd.model.errors import Invalid

MOST_HOSTS = 100_000
_NAME = re.compile(r"[\w:][\w.:-]{0,252}", re.ASCII)
_RANGE = r"\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*\]"
_TERM = re.compile(rf"(?:[\w.:-]|{_RANGE})++", re.ASCII)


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
    # Counted first, since expanding a mistyped range could take all the memory there is.
    if sum(prod(map(_size, re.findall(_RANGE, term))) for term in terms) > MOST_HOSTS:
        raise Invalid(f"{text[:80]!r} names more than the limit of {MOST_HOSTS:,} hosts")
    try:
        names = [name for term in terms for name in (_node_set(term) if "[" in term else [term])]
    except ValueError:
        raise _not_hosts(text) from None
    if not all(map(is_host_name, names)):
        raise _not_hosts(text)
    return names


def fold(names: Iterable[str]) -> str:
    given = list(names)
    if len(given) > 1 and all(map(is_host_name, given)):
        with contextlib.suppress(ValueError):
            return str(_node_set(",".join(given)))
    return ",".join(given)


def _node_set(text: str) -> Any:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return NodeSet(text, resolver=RESOLVER_NOGROUP)
    except NodeSetException as error:
        raise ValueError(error) from error


def _size(brackets: str) -> int:
    spans = (span.split("-") for span in brackets[1:-1].split(","))
    return sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in spans)


def _not_hosts(text: str) -> Invalid:
    return Invalid(f"{text[:80]!r} is not a host name, an address or a range such as n[01-64]")
