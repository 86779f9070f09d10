"""The script that a job runs."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from shlex import join, quote

from qherd.model.errors import Invalid
from qherd.model.request import LARGEST_SCRIPT

_DIRECTIVE = re.compile(r"(?m)^[ \t]*#(?:SBATCH|PBS|BSUB|\$)(?=[^\S\n]|-)(.*)")
_QUOTED_OR_COMMENT = re.compile(r""""[^"]*"|'[^']*'|\\.|(?<=[ \t])#.*""")
# What pages and word processors make of a space, a dash and an opening quote.
_PASTED = re.compile(r"[^\S \t]|\u200b|(?<=\s)-?[\u2010-\u2015\u2212]|(?<=[\s=])[\u2018\u201c]")
_FALSE_BLANK = re.compile(r"\A(?>(?:[ \t]*(?:#.*)?\n)*)[ \t]*([^\S\n\r\f\v]|\u200b)")


def cleaned(script: bytes) -> bytes:
    """Undoes what a Windows editor adds, and blank lines above `#!`. No other byte changes."""
    if len(script) > LARGEST_SCRIPT:
        raise Invalid(f"the script is larger than the limit of {LARGEST_SCRIPT >> 20} MB")
    if b"\0" in script:
        raise Invalid(
            "the script holds NUL bytes, so it is a program or UTF-16 text; "
            "save it as UTF-8, or give a program after --"
        )
    script = script.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if not script.strip():
        raise Invalid("the script is empty")
    if b"\r" in script and b"\n" not in script.rstrip():
        raise Invalid("the script's lines end in CR alone; save it with LF or CRLF line ends")
    _refuse_pasted(script.decode(errors="replace"))
    script = re.sub(rb"\A\s*\n(?=#!)", b"", script)
    return script if script.endswith(b"\n") else script + b"\n"


def _refuse_pasted(script: str) -> None:
    """Each of these would have some scheduler quietly ignore a directive or the interpreter."""

    def fault(position: int, cause: str) -> Invalid:
        number = script.count("\n", 0, position) + 1
        return Invalid(f"line {number} of the script {cause}")

    def retype(position: int, character: str) -> Invalid:
        name = unicodedata.name(character, ascii(character)).lower()
        return fault(position, f"has a pasted character ({name}); type it again")

    if found := re.match(r"\s*```", script):
        raise fault(found.end(), "is a Markdown fence; remove it, and the one at the end")
    if found := re.match(r"\s*[ \t]#!", script):
        raise fault(found.end(), "has spaces before its #!; remove them")
    if found := _FALSE_BLANK.match(script):
        raise retype(found.start(1), found[1])
    for line in _DIRECTIVE.finditer(script):
        if found := _PASTED.search(_QUOTED_OR_COMMENT.sub("x", line[1])):
            raise retype(line.start(), found[0][-1])


def for_command(argv: Sequence[str], directory: str, task_variable: str | None) -> bytes:
    """None of the user's text is read as a directive, even where they count at any place."""
    task = f'[ -z "${task_variable}" ] || export QHERD_TASK_ID="${task_variable}"\n'
    # bash's exec would take a leading dash for an option of its own.
    launch = "exec env --" if argv[0].startswith("-") else "exec"
    lines = f"#!/bin/sh\ntrue\n{task if task_variable else ''}cd {quote(directory)} || exit\n"
    # Only within quotes can a line begin with #, and there an empty pair of them changes nothing.
    return f"{lines}{launch} {join(argv)}\n".replace("\n#", "\n''#").encode()
