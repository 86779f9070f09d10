"""Grid Engine's spellings of documents, times and sizes, across its forks."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from xml.sax import saxutils

from qherd.schedulers.parsing import unexpected

_ROOT = re.compile(rb"<\?xml[^>]*>\s*<(\w+)[^>]*>")
# `<` is written as `%lt;`, and a name that holds that very text cannot be told from it.
_ENTITIES = {"&quot;": '"', "&apos;": "'", "%lt;": "<"}
_SIZE = re.compile(r"(\d{1,20}(?:\.\d*)?)([KMGT]?)B?", re.ASCII | re.IGNORECASE)
_CLOCK = re.compile(r"(\d{0,10}):(\d{0,10}):(\d{0,10})|(\d{1,10})(?:\.\d*)?", re.ASCII)
_OTHER_DATES = ("%a %b %d %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S")


def document(program: str, stdout: bytes, root: bytes) -> bytes:
    """What the root element holds, once it is seen to be the right one and to be closed.

    The parsers use patterns, since one job's stray byte makes Grid Engine's XML ill-formed. No
    value can forge an element, as `<` is always escaped.
    """
    start = _ROOT.search(stdout)
    if start and start[1] != root:
        raise unexpected(program, b"<%s>" % start[1])
    end = stdout.rfind(b"</%s>" % root)
    if not start or end < 0 or stdout[end + len(root) + 3 :].strip():
        raise unexpected(program, stdout[-200:])
    body = stdout[start.end() : end]
    if len(re.findall(rb"<%s\s*>" % root, body)) != body.count(b"</%s>" % root):
        raise unexpected(program, stdout[-200:])
    return body


def unescape(text: str) -> str:
    return saxutils.unescape(text, _ENTITIES) if "&" in text or "%" in text else text


@lru_cache(maxsize=1 << 14)
def moment(text: str | None) -> datetime | None:
    """In whole seconds, so that a job's times agree from one command to the next."""
    spelled = (text or "").partition(".")[0]
    for layout in (None, *_OTHER_DATES):
        try:
            found = (
                datetime.strptime(spelled, layout).replace(tzinfo=UTC)
                if layout
                else datetime.fromisoformat(spelled).replace(tzinfo=UTC)
            )
        except ValueError:
            continue
        return found if 1970 < found.year < 3000 else None
    return None


def amount(text: str | None) -> float | None:
    """Capital suffixes are binary and small ones decimal."""
    if not (found := _SIZE.fullmatch(text or "")):
        return None
    base = 1000.0 if found[2].islower() else 1024.0
    return float(found[1]) * base ** ("KMGT".index(found[2].upper()) + 1 if found[2] else 0)


def whole(text: str | None) -> int | None:
    found = amount(text)
    return None if found is None else round(found)


def seconds(text: str | None) -> int | None:
    """Any part of `h:m:s` may be empty."""
    if not (found := _CLOCK.fullmatch(text or "")):
        return None
    hours, minutes, rest, plain = (int(part or 0) for part in found.groups())
    return hours * 3600 + minutes * 60 + rest + plain or None


def assignments(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?<![\w.-])([\w.-]+)=([^,\s]*)", text))
