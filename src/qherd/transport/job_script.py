"""The script that a job runs."""

import codecs
from collections.abc import Sequence
from shlex import join, quote

from qherd.model.errors import Invalid
from qherd.model.request import LARGEST_SCRIPT


def cleaned(script: bytes) -> bytes:
    """Undoes what a Windows editor adds. Any other byte is left as it is."""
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
    return script if script.endswith(b"\n") else script + b"\n"


def for_command(argv: Sequence[str], directory: str, task_variable: str | None) -> bytes:
    """Its first command comes before any of the user's text, so none is read as a directive."""
    task = f'[ -z "${task_variable}" ] || export QHERD_TASK_ID="${task_variable}"\n'
    # bash's exec would take a leading dash for an option of its own.
    launch = "exec env --" if argv[0].startswith("-") else "exec"
    lines = f"#!/bin/sh\ntrue\n{task if task_variable else ''}cd {quote(directory)} || exit\n"
    return f"{lines}{launch} {join(argv)}\n".encode()
