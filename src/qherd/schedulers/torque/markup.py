"""Torque's XML, which no XML parser can be trusted with: it leaves `&` and control characters raw.

It does keep `<` out of values, as `&lt;` or as the byte 14, so tags can be found as plain text.
"""

import re
from collections.abc import Iterable, Iterator

from qherd.model.errors import SchedulerError
from qherd.schedulers.pbs_family import values

_OPENING = rb"\s*(?:<\?xml[^>]*>\s*)?<Data"
_EMPTY = re.compile(rb"(?:%s(?:/>|>\s*</Data>))*\s*" % _OPENING)
_START = re.compile(rb"%s>" % _OPENING)
# Asked about several jobs, qstat prints a document for each.
_GAP = re.compile(rb"(?:\s*</Data>%s>)*\s*" % _OPENING)
_ESCAPES = {"&lt;": "<", "&gt;": ">", "&amp;": "&", "&quot;": '"', "&apos;": "'", "\x0e": "<"}
_ESCAPE = re.compile("|".join(_ESCAPES))
_VARIABLES, _VARIABLES_END = b"<Variable_List>", b"</Variable_List>"


def records(program: str, stdout: bytes, tag: bytes) -> Iterator[bytes]:
    """The inside of each `tag` element, less any `Variable_List`, whatever that may hold."""
    if _EMPTY.fullmatch(stdout):
        return
    if not (opening := _START.match(stdout)):
        raise values.not_a_listing(program, stdout)
    begin, end, position = b"<%s>" % tag, b"</%s>" % tag, opening.end()
    while (gap := _GAP.match(stdout, position)) and stdout.startswith(begin, gap.end()):
        start = gap.end() + len(begin)
        stop = stdout.find(end, start)
        if stop >= 0 and (variables := stdout.find(_VARIABLES, start, stop)) >= 0:
            rest = stdout.find(_VARIABLES_END, variables)
            stop = stdout.find(end, rest) if rest >= 0 else -1
            record = stdout[start:variables] + stdout[rest:stop]
        else:
            record = stdout[start:stop]
        if stop < 0:
            break
        yield record
        position = stop + len(end)
    if not (gap and stdout[gap.end() :].rstrip() == b"</Data>"):
        raise SchedulerError(f"{program} printed XML that is cut short or of an unexpected shape")


def leaves(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"<({'|'.join(names)})>([^<]*(?:<(?!/)[^<]*)*)")


def read(pattern: re.Pattern[str], text: str) -> dict[str, str]:
    """The first value of each element that a pattern from `leaves` names."""
    found: dict[str, str] = dict(reversed(pattern.findall(text)))
    if "&" in text or "\x0e" in text:
        return {name: _ESCAPE.sub(lambda e: _ESCAPES[e[0]], value) for name, value in found.items()}
    return found


def inside(text: str, tag: str) -> str:
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
