"""Packing input files and unpacking outputs."""

import filecmp
import itertools
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from qherd.model.errors import Conflict, Invalid
from qherd.model.request import LARGEST_UPLOAD, MOST_INPUTS, TOO_MANY_INPUTS

Progress = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all."""

_CHUNK = 1 << 20


def pack(paths: Sequence[str | os.PathLike[str]], progress: Progress | None) -> Iterator[bytes]:
    """A relative path keeps its directories; any other arrives under its last name.

    What is missing, unreadable or too much is refused before a byte is sent.
    """
    members: dict[str, Path] = {}
    for given in map(Path, paths):
        is_inside = not given.is_absolute() and ".." not in given.parts
        root = (
            given if is_inside else Path(given.resolve().name if given.name == ".." else given.name)
        )
        for path in _walk(given, ()):
            name = str(root / path.relative_to(given))
            if not members.setdefault(name, path).samefile(path):
                raise Invalid(f"both {members[name]} and {path} would arrive as {name}")
            if len(members) > MOST_INPUTS:
                raise Invalid(TOO_MANY_INPUTS)
    total = sum(path.stat().st_size for path in members.values() if path.is_file())
    if total > LARGEST_UPLOAD:
        raise Invalid(f"the inputs are larger than the limit of {LARGEST_UPLOAD >> 30} GB")
    return _archive(members, total, progress)


def _walk(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if not (path.is_file() or path.is_dir()) or not os.access(path, os.R_OK):
        raise Invalid(f"the input {path} is not a readable file or directory")
    if path.resolve() in ancestors:
        raise Invalid(f"the input {path} is a link to a directory that holds it")
    yield path
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        yield from _walk(child, (*ancestors, path.resolve()))


def _archive(members: dict[str, Path], total: int, progress: Progress | None) -> Iterator[bytes]:
    done = 0
    for name, path in members.items():
        status, info = path.stat(), tarfile.TarInfo(name)
        info.mode, info.mtime = status.st_mode & 0o777 | 0o600, int(status.st_mtime)
        if path.is_dir():
            info.type, info.mode = tarfile.DIRTYPE, info.mode | 0o700
            yield info.tobuf()
            continue
        info.size = left = status.st_size
        yield info.tobuf()
        with path.open("rb") as file:
            while left:
                if not (chunk := file.read(min(left, _CHUNK))):
                    raise Conflict(f"the input {path} shrank while it was being sent")
                yield chunk
                left, done = left - len(chunk), done + len(chunk)
                if progress:
                    progress(done, total)
        yield bytes(-info.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def unpack(
    source: IO[bytes], asked: Sequence[str], directory: Path, total: int, progress: Progress | None
) -> list[Path]:
    """Writes only what was asked for. A different file in the way is kept as `NAME.~1~`."""
    roots = [Path(posixpath.normpath(path)) for path in asked]
    written, done = [], 0
    with tarfile.open(fileobj=source, mode="r|", bufsize=_CHUNK) as archive:
        for member in archive:
            name = Path(posixpath.normpath(member.name))
            if not any(map(name.is_relative_to, roots)):
                raise Conflict(f"the cluster sent {member.name!r}, which was not asked for")
            target = directory / name
            if member.isdir():
                target.mkdir(parents=True, exist_ok=True)
            if not (member.isfile() and (content := archive.extractfile(member))):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".qherd-{os.getpid()}-{id(member):x}")
            try:
                draft.touch(member.mode & 0o777 | 0o600)
                with draft.open("wb") as file:
                    while chunk := content.read(_CHUNK):
                        done += file.write(chunk)
                        if progress:
                            progress(done, max(total, done))
                _put_in_place(draft, target)
            finally:
                draft.unlink(missing_ok=True)
            written.append(target)
    return written


def _put_in_place(draft: Path, target: Path) -> None:
    if target.is_file() and filecmp.cmp(draft, target, shallow=False):
        return
    if os.path.lexists(target):
        backups = (target.with_name(f"{target.name}.~{n}~") for n in itertools.count(1))
        target.rename(next(backup for backup in backups if not os.path.lexists(backup)))
    draft.rename(target)
