"""Inventory files: a host or range on each line, `#` comments, and `import FILE`."""

import os
from collections.abc import Callable
from pathlib import Path

from qherd.machines.hosts import MOST_HOSTS, expand
from qherd.model.errors import Invalid

DEEPEST_IMPORT = 16


def read_inventory(path: Path, read: Callable[[Path], str]) -> list[str]:
    """Each host once, in order. `read` gives a file's text, or raises `Invalid`."""
    hosts: dict[str, None] = {}
    done: set[Path] = set()

    def include(file: Path, importers: tuple[Path, ...]) -> None:
        if file in importers or len(importers) > DEEPEST_IMPORT:
            raise Invalid(f"imports go round in a circle, or more than {DEEPEST_IMPORT} deep")
        if file in done:
            return
        done.add(file)
        for number, line in enumerate(read(file).splitlines(), 1):
            try:
                match line.partition("#")[0].strip().split(maxsplit=1):
                    case ["import", name]:
                        include(Path(os.path.normpath(file.parent / name)), (*importers, file))
                    case ["import"]:
                        raise Invalid("`import` needs the name of a file")
                    case [pattern]:
                        hosts.update(dict.fromkeys(expand(pattern)))
                    case [_, _]:
                        raise Invalid(f"write one host or range a line, not {line.strip()[:80]!r}")
                if len(hosts) > MOST_HOSTS:
                    raise Invalid(f"that makes more than the limit of {MOST_HOSTS:,} hosts")
            except Invalid as error:
                raise Invalid(f"{file}, line {number}: {error}") from None

    include(path, ())
    # An editor may empty the file before it writes, which must not remove every node.
    if not hosts:
        raise Invalid(f"{path} lists no hosts")
    return list(hosts)
