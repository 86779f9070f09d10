"""Shell text to run on a node, and on a login node to reach many nodes."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from shlex import join, quote

from qherd.model.machine import LARGEST_REPORT, Signal

SIGNALLED = "qherd-signalled"
NODE_DEADLINE = 10.0
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "LogLevel=ERROR",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=2",
)
# A write of under 4096 bytes to a pipe is never mixed with another, so nodes can share one.
# The blank line pushes an answer past the few bytes that a stream holds back to look for its end.
_IN_PIECES = """
/^[{]"probe"/ {
    for (i = 1; i <= length($0); i += 3000) { print node, "+", substr($0, i, 3000); fflush() }
    next
}
/[^ \\r]/ { said = substr($0, 1, 300) }
END { printf "%s . %s\\n%64s\\n", node, said, "" }
"""


@cache
def probe() -> str:
    return files(__package__).joinpath("probe.sh").read_text()


def send_signal(order: Signal) -> str:
    """Prints `SIGNALLED`, or else why not. A process is its id, start time and boot together."""
    return f"""(
started=$(tr '\\n' ' ' 2>/dev/null </proc/{order.pid:d}/stat | sed 's/.*) //' | cut -d' ' -f20)
boot=$(cat /proc/sys/kernel/random/boot_id 2>/dev/null)
if [ "$boot $started" = {quote(f"{order.boot} {order.start}")} ]
then kill -s {"KILL" if order.force else "TERM"} {order.pid:d} 2>&1 && echo {SIGNALLED}
else echo "it has ended, or its id now names another process"
fi
) </dev/null
"""


def fan_out(
    script: str, nodes: Sequence[str], ssh: Sequence[str], width: int, deadline: float | None
) -> str:
    """Runs `script` on `width` nodes at a time. `Answers` reads what it prints."""
    limit = ["timeout", "-k", "1", f"{deadline:g}"] if deadline else []
    options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
    worker = (
        f'printf %s "$QHERD_SCRIPT" | {join([*limit, *ssh, "-axT", *options])} -- "$1" sh 2>&1 | '
        f'head -c {2 * LARGEST_REPORT} | LC_ALL=C awk -v node="$1" {quote(_IN_PIECES)}'
    )
    return (
        f"printf '%s\\n' {join(nodes)} | QHERD_SCRIPT={quote(script)} "
        f"xargs -n 1 -P {width:d} sh -c {quote(worker)} sh | cat"
    )


class Answers:
    """Sorts the output of `fan_out` by node."""

    def __init__(self) -> None:
        self._rest = b""
        self._pieces: dict[bytes, list[bytes]] = {}

    def feed(self, chunk: bytes) -> list[tuple[str, bytes, str]]:
        """For each node that has now finished: its name, its report, and its last other line."""
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        finished = []
        for line in lines:
            node, _, rest = line.partition(b" ")
            if rest.startswith(b"+"):
                self._pieces.setdefault(node, []).append(rest[2:])
            elif node:
                report = b"".join(self._pieces.pop(node, ()))
                said = rest[2:].decode(errors="replace").strip()
                finished.append((node.decode(errors="replace"), report, said))
        return finished
