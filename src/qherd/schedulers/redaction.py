"""Makes a scheduler's output fit to share, without having to parse it.

A word survives only if it is in the vocabulary, so output of any shape is covered. An adapter's
patterns only take away more.
"""

import random
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from qherd.schedulers.vocabulary import VOCABULARY

REMOVED = "(removed)"

# Decoding never yields a lone surrogate, so no answer holds this.
_BLANK = "\ud800"
_WORD = r"[A-Za-z\x80-\ud7ff\ue000-\ufffc\U00010000-\U0010ffff]+"
_ADDRESS = (
    r"(?<=\bip-)\d[\d-]*"
    r"|(?<!\d)\d{1,3}(?:(?:\.\d{1,3}){3}|(?:-\d{1,3}){3})(?![.-]?\d)"
    r"|(?i:\b(?:[\da-f]{4}(?::[\da-f]{1,4}){0,6}::[\da-f:]*|[\da-f]{1,4}(?::[\da-f]{1,4}){5,7}\b))"
)
_SYNTAX = (
    r"\\[\\bfnrt]|&(?:lt|gt|amp|quot|apos);|\$HOME\b|\(null\)|\b(?:N/A|NONE|ALL)\b",
    # A release of four numbers is not an address.
    r"\b(?:[Vv]ersion: *|LSF (?:Standard |Advanced |Express |Community Edition )?)\d[\d.]*",
)
_PATH = r"(?<![\w<])(/[^\s<>\",|]+)"
_ACCENTED = "àáâäçèéêëìíîïñòóôöùúûü"
_DRAWS = 50


@dataclass(frozen=True)
class Privacy:
    """Where an adapter's answers hold what. Each entry is a regular expression."""

    secrets: tuple[str, ...] = ()
    """Their groups are removed. Each must reach to the end of an answer that is cut short."""
    names: tuple[str, ...] = ()
    """In their groups, even the vocabulary's words are replaced."""
    verbatim: tuple[str, ...] = ()
    """Syntax that has letters, and stays even within a name. These have no groups."""
    wrap: str = r"(?!)"
    """What the scheduler puts into a long line, even in the middle of a word."""


class Redactor:
    """Pseudonyms are drawn at random and never stored, so no guess at a name can be checked."""

    def __init__(self, privacy: Privacy, user: str, home: str) -> None:
        self._privacy = privacy
        # Anywhere but as part of a tag, an option or a key.
        own_name = rf"(?<![\w<-])(?<!</)({re.escape(user)})(?![\w>]| ?=)"
        self._names = (*privacy.names, _PATH, own_name, rf"(?<![\w<])({re.escape(home)})\b")
        self._tokens = re.compile(
            rf"{'|'.join((*privacy.verbatim, *_SYNTAX))}|\\u(?P<code>[\dA-Fa-f]{{4}})"
            rf"|(?P<address>{_ADDRESS})|(?P<word>{_WORD})",
            re.ASCII,
        )
        self._pseudonyms: dict[str, str] = {}
        self._taken: set[str] = set()
        self._chance = random.SystemRandom()

    def redact(self, text: str) -> str:
        """Apart from what is removed, every character keeps its place."""
        wrap = self._privacy.wrap
        pieces, wraps = re.split(wrap, text), re.findall(wrap, text)
        whole = self._renamed(_blanked("".join(pieces), self._privacy.secrets))
        bounds = pairwise(accumulate(map(len, pieces), initial=0))
        rewrapped = "".join(
            whole[start:stop] + gap for (start, stop), gap in zip(bounds, [*wraps, ""], strict=True)
        )
        return re.sub(rf"{_BLANK}+(?:(?:{wrap}){_BLANK}+)*", REMOVED, rewrapped)

    def _renamed(self, text: str) -> str:
        in_name = bytearray(len(text))
        for start, stop in _spans(text, self._names):
            in_name[start:stop] = b"\1" * (stop - start)

        def rename(token: re.Match[str]) -> str:
            if word := token["word"]:
                is_known = word.isascii() and (len(word) == 1 or word.lower() in VOCABULARY)
                return word if is_known and not in_name[token.start()] else self._pseudonym(word)
            if token["address"]:
                return self._pseudonym(token[0], is_address=True)
            if token["code"] and int(token["code"], 16) >= ord("A"):
                return f"\\u{ord(self._chance.choice(_ACCENTED)):04x}"
            return token[0]

        return self._tokens.sub(rename, text)

    def _pseudonym(self, original: str, is_address: bool = False) -> str:
        """Two originals share one only once the short words have run out."""
        if original not in self._pseudonyms:
            for _ in range(_DRAWS):
                drawn = "".join(self._chance.choice(_alike(c, is_address)) for c in original)
                if not (drawn == original or drawn in self._taken or drawn.lower() in VOCABULARY):
                    break
            self._pseudonyms[original] = drawn
            self._taken.add(drawn)
        return self._pseudonyms[original]


def _alike(character: str, is_address: bool) -> str:
    if is_address:
        return string.digits if character.isalnum() else character
    if not character.isascii():
        return _ACCENTED
    return string.ascii_uppercase if character.isupper() else string.ascii_lowercase


def _spans(text: str, patterns: Iterable[str]) -> Iterator[tuple[int, int]]:
    for pattern in patterns:
        for found in re.finditer(pattern, text):
            yield from (found.span(i) for i, group in enumerate(found.groups(), 1) if group)


def _blanked(text: str, patterns: Iterable[str]) -> str:
    pieces, position = [], 0
    for start, stop in sorted(_spans(text, patterns)):
        if stop > position:
            pieces += [text[position:start], _BLANK * (stop - max(start, position))]
            position = stop
    return "".join(pieces) + text[position:]
