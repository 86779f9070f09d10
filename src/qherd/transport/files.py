"""Reading, sending and fetching a cluster's files."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from shlex import join, quote

from qherd.model.errors import Conflict
from qherd.model.observation import Excerpt
from qherd.transport.script import Step
from qherd.transport.session import Sessions


class Files:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def read(self, path: str, offset: int, limit: int) -> Excerpt:
        """A negative offset counts from the end. Only regular files are read: a pipe would hang."""
        text = (
            f'(f={quote(path)}; [ -f "$f" ] || exit 0; size=$(wc -c <"$f") || exit\n'
            f"start={offset}; [ $start -ge 0 ] || start=$((size + start > 0 ? size + start : 0))\n"
            f'echo $start $size; tail -c +$((start + 1)) "$f" | head -c {limit})'
        )
        [reply] = await self._sessions.run("", [Step(text)])
        if reply.status:
            raise Conflict(f"cannot read {path}: {reply.complaint}")
        if not reply.stdout:
            return Excerpt(max(offset, 0), b"", None)
        heading, _, data = reply.stdout.partition(b"\n")
        start, size = map(int, heading.split())
        return Excerpt(start, data, max(size, start + len(data)) if data else size)

    async def unpack(self, archive: AsyncIterable[bytes], directory: str, overwrite: bool) -> None:
        """Nothing is put in place until all has arrived and no other file is in its way."""
        scratch = f".qherd-upload-{secrets.token_hex(8)}"

        def each(test: str, action: str) -> str:
            return f"find . {test} -exec sh -c {quote(f'for f; do {action}; done')} sh {{}} +"

        differs = '[ ! -e "../$f" ] || cmp -s "$f" "../$f" || echo "${f#./}"'
        in_the_way = each("-type f", '[ ! -d "../$f" ] || echo "${f#./}"' if overwrite else differs)
        make_directories = each("-type d", 'mkdir -p "../$f" || exit')
        # A file that is there already may be the caller's own original, and is left untouched.
        is_there = 'cmp -s "$f" "../$f" && { [ ! -x "$f" ] || [ -x "../$f" ]; }'
        move_files = each("-type f", f'{is_there} || mv -f "$f" "../$f" || exit')
        text = (
            f'(d={quote(f"{directory}/{scratch}")}; cd {quote(directory)} && mkdir "$d" || exit\n'
            "trap 'rm -rf \"$d\"' EXIT; trap 'exit 1' HUP PIPE TERM\n"
            f"cd -P {scratch} && tar -xof - || exit\n"
            f'found=$({in_the_way}); [ -z "$found" ] || {{ printf %s "$found"; exit 1; }}\n'
            f"{make_directories} && {move_files})"
        )
        [reply] = await self._sessions.run("", [Step(text)], feed=archive)
        if reply.status and reply.stdout:
            raise Conflict(
                f"{directory} already has a different {', '.join(reply.text.splitlines()[:10])}; "
                "use --overwrite, or another working directory"
            )
        if reply.status:
            raise Conflict(f"cannot put the inputs in {directory}: {reply.complaint}")

    async def measure(self, directory: str, paths: Sequence[str]) -> list[int | None]:
        """Roughly how many bytes each path holds; null for one that is missing."""
        steps = [Step(f"du -skL {quote(f'{directory}/{path}')}") for path in paths]
        replies = await self._sessions.run("", steps)
        return [int(r.stdout.split()[0]) << 10 if r.stdout else None for r in replies]

    def pack(self, directory: str, paths: Sequence[str]) -> AsyncGenerator[bytes, None]:
        """A tar archive, in which links are replaced by what they name."""
        members = join(f"./{path}" for path in paths)
        text = f"(cd {quote(directory)} && tar -ch --hard-dereference --no-unquote -f - {members})"
        return self._sessions.stream("", Step(text), "tar")
