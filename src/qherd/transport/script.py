"""Shell text: quoting, and framing each step's answer between random markers."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from shlex import join, quote

from msgspec import Struct

from qherd.model.command import Reply
from qherd.model.errors import Unreachable

VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_STATUS = re.compile(rb"(\d{1,3})(\n)|\d{0,3}\Z")
_GARBLED = "the answer was garbled: something else writes to the session's output"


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

    def replies(self, stdout: "Outputs", stderr: bytes | bytearray) -> list[Reply]:
        """Call only when both streams have reached `end`."""
        complaints = Outputs(self)
        complaints.feed(stderr)
        if [status for status, _ in stdout.ended] != [status for status, _ in complaints.ended]:
            raise Unreachable(_GARBLED)
        pairs = zip(stdout.ended, complaints.ended, strict=True)
        return [Reply(status, out, err) for (status, out), (_, err) in pairs]


class Outputs:
    """Cuts a stream into the steps' outputs as it arrives, so that none is ever copied whole."""

    def __init__(self, frame: Frame) -> None:
        self.ended: list[tuple[int, bytes]] = []
        """Each step's status, and what was not taken of its output."""
        self._frame = frame
        self._current: BytesIO | None = None
        self._held = b""
        """It may be the start of a marker."""

    def feed(self, chunk: bytes | bytearray) -> None:
        data, begin, step_end = self._held + chunk, self._frame.begin, self._frame.step_end
        start = 0
        if self._current is None:
            if begin not in data:
                self._held = data[-len(begin) :]
                return
            self._current, start = BytesIO(), data.index(begin) + len(begin)
        while (stop := data.find(step_end, start)) >= 0:
            if not (status := _STATUS.match(data, stop + len(step_end))):
                raise Unreachable(_GARBLED)
            if not status[2]:
                break
            self._current.write(memoryview(data)[start:stop])
            self.ended.append((int(status[1]), self.take()))
            start = status.end()
        else:
            stop = max(start, len(data) - len(step_end))
        self._current.write(memoryview(data)[start:stop])
        self._held = data[stop:]

    @property
    def gathered(self) -> int:
        return self._current.tell() if self._current else 0

    def take(self) -> bytes:
        """What has come of the current step's output since the last call."""
        if self._current is None:
            return b""
        taken, self._current = self._current.getvalue(), BytesIO()
        return taken
