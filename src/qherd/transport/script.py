"""Shell text: quoting, and framing each step's answer between random markers."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from shlex import join, quote

from msgspec import Struct

from qherd.model.command import Reply

VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Step(Struct, frozen=True):
    text: str
    stop_on_error: bool = False


def exports(variables: Mapping[str, str]) -> str:
    """`command` keeps a read-only variable from ending the shell."""
    words = [
        f"{name}={value}" for name, value in variables.items() if VARIABLE_NAME.fullmatch(name)
    ]
    return f"command export {join(words)} 2>/dev/null\n" if words else ""


def unset_prefixed(prefixes: Iterable[str]) -> str:
    """Looks at the environment as it is then: a profile may have changed since we last saw it."""
    patterns = " ".join(
        f"-e {quote(f's/^{prefix}[A-Za-z0-9_]*=/&/; t found')}" for prefix in prefixes
    )
    keep = "-e b -e :found -e 's/=.*//p'"
    return f"unset qherd_none $(env | LC_ALL=C sed -n {patterns} {keep})\n" if patterns else ""


class Frame:
    """One script and the reading of its answer. Whatever lies outside the markers is ignored."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(12)
        self.step_end = f"\n{self._mark} ".encode()
        self.begin = f"\n{self._mark}<\n".encode()
        self.end = f"\n{self._mark}>\n".encode()

    def script(self, prelude: str, steps: Sequence[Step], *, fed: bool = False) -> bytes:
        """The braces make the shell read it all first, so one that is cut short runs nothing."""
        lines = [
            f"{{ qherd_mark() {{ printf '\\n{self._mark}%s\\n' \"$1\"; "
            f"printf '\\n{self._mark}%s\\n' \"$1\" >&2; }}",
            prelude,
            "qherd_mark '<'",
        ]
        for step in steps:
            lines.append(f'{{ {step.text}\n}}; qherd_status=$?; qherd_mark " $qherd_status"')
            if step.stop_on_error:
                lines.append("[ $qherd_status = 0 ] || { qherd_mark '>'; exit; }")
        lines.append("qherd_mark '>'; exit; }" + ("\n" if fed else " </dev/null\n"))
        return "\n".join(lines).encode(errors="surrogateescape")

    def replies(self, stdout: bytearray, stderr: bytearray) -> list[Reply]:
        """Call only when both streams hold `end`."""
        pairs = zip(self._split(stdout), self._split(stderr), strict=True)
        return [Reply(status, out, err) for (status, out), (_, err) in pairs]

    def _split(self, stream: bytearray) -> list[tuple[int, bytes]]:
        parts = []
        start = stream.index(self.begin) + len(self.begin)
        while (stop := stream.find(self.step_end, start)) >= 0:
            line_end = stream.index(b"\n", stop + 1)
            status = int(stream[stop + len(self.step_end) : line_end])
            parts.append((status, bytes(memoryview(stream)[start:stop])))
            start = line_end + 1
        return parts
