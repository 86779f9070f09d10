"""Starting and watching processes inside a job, by way of directories that both sides can see.

A reservation's job is a launcher, which runs each step that appears in its directory. A watcher
looks after one process, and leaves `host`, `ready` and `exit` for qherd to read. So nothing stays on
the login node, and a lost connection ends nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from shlex import join, quote

from msgspec import Struct

from qherd.model.errors import SchedulerError
from qherd.transport.script import Step, exports, unset_prefixed
from qherd.transport.session import Sessions
from qherd.transport.staging import sweeping

HEALTH_INTERVAL = 10

_LAUNCHER = """
(umask 077; mkdir -p "$1") && cd "$1" || exit
trap 'wait; exit 1' TERM
while :; do
  for step in w*; do
    if [ -f "$step/run" ] && [ ! -e "$step/claim" ] && mkdir "$step/claim" 2>/dev/null; then
      sh "$step/run" >>"$step/out" 2>&1 &
    fi
  done
  sleep 0.5
done
"""
# `timeout 0` sets no limit, but gives the process a group of its own.
_WATCHER = """
d=$1 check=$2 startup=$3 limit=$4 every=$5; shift 5
(umask 077; mkdir -p "$d"); uname -n >"$d/host"
cause= ready= misses=0 next=0 began=$(date +%s)
trap 'cause=${cause:-lost}' TERM HUP
timeout 0 "$@" & pid=$!
[ -n "$check" ] || : >"$d/ready"
while [ -z "$cause" ] && kill -0 $pid 2>/dev/null; do
  age=$(($(date +%s) - began))
  if [ -e "$d/stop" ]; then cause=stop
  elif [ $limit -gt 0 ] && [ $age -gt $limit ]; then cause=time
  elif [ -z "$check" ] || [ $age -lt $next ]; then :
  elif timeout -k 1 30 sh -c "$check" >/dev/null 2>&1; then
    ready=1 misses=0 next=$((age + every)); : >"$d/ready"; [ $every -gt 0 ] || check=
  elif [ -z "$ready" ]; then next=$((age + 1)); [ $age -lt $startup ] || cause=startup
  else misses=$((misses + 1)) next=$((age + 1)); [ $misses -lt 3 ] || cause=unhealthy
  fi
  [ -n "$cause" ] || sleep 0.5
done
if [ -n "$cause" ]; then
  kill $pid 2>/dev/null
  for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 $pid 2>/dev/null || break; sleep 0.5; done
fi
kill -s KILL -- -$pid 2>/dev/null; wait $pid; status=$?
echo "${cause:-exit} $status" >"$d/exit.new" && mv "$d/exit.new" "$d/exit"
case $cause in startup | unhealthy) echo "qherd: its health command fails" >&2; exit 1; esac
exit $status
"""


class Report(Struct, frozen=True):
    is_claimed: bool = False
    host: str | None = None
    is_ready: bool = False
    cause: str | None = None
    """Why it ended: `exit`, `stop`, `time`, `startup`, `unhealthy` or `lost`."""
    status: int | None = None


def launcher(directory: str) -> tuple[str, ...]:
    return ("sh", "-c", _LAUNCHER, "qherd-launcher", directory)


def watched(
    argv: Sequence[str],
    directory: str,
    check: str | None,
    startup: int,
    limit: int = 0,
    every: int = 0,
) -> tuple[str, ...]:
    """`check` must pass within `startup` seconds and, if `every` is set, go on passing."""
    numbers = map(str, (startup, limit, every))
    program = ("env", "--", *argv) if argv[0].startswith("-") else argv
    return ("sh", "-c", _WATCHER, "qherd-watcher", directory, check or "", *numbers, *program)


def without_variables(
    prefixes: Sequence[str], keeping: Sequence[str], argv: Sequence[str]
) -> list[str]:
    save = "".join(f"qherd_{name}=${name}; " for name in keeping)
    restore = "".join(
        f'[ -z "$qherd_{name}" ] || export {name}="$qherd_{name}"; ' for name in keeping
    )
    return ["sh", "-c", f'{save}{unset_prefixed(prefixes)}{restore}exec "$@"', "sh", *argv]


class Delivery(Struct, frozen=True):
    """A step for a launcher to run."""

    argv: Sequence[str]
    workdir: str
    environment: Mapping[str, str]
    script: bytes | None = None
    """Written as `script` in the step's directory."""


async def exchange(
    sessions: Sessions,
    directories: Sequence[str],
    deliveries: Mapping[str, Delivery],
    stops: Collection[str],
) -> list[Report]:
    """Delivers and stops steps, and reports on each directory, in one round trip. It may be repeated."""
    steps = []
    for directory in directories:
        text = f"d={quote(directory)}; h= e= r= c=\n"
        if directory in stops:
            # Whoever makes `claim` first decides whether the step ever runs.
            text += (
                'mkdir -p "$d" && : >"$d/stop" && mkdir "$d/claim" 2>/dev/null && '
                'echo stop >"$d/exit"; [ ! -f "$d/exit" ] || rm -f "$d/run"\n'
            )
        elif delivery := deliveries.get(directory):
            text += _deliver(directory, delivery)
        text += (
            '{ read -r h <"$d/host"; read -r e <"$d/exit"; } 2>/dev/null\n'
            '[ ! -e "$d/ready" ] || r=1; [ ! -e "$d/claim" ] || c=1; echo "$c/$h/$r/$e"'
        )
        steps.append(Step(f"(umask 077; {text})"))
    reports = []
    for reply in await sessions.run("", steps):
        if reply.status:
            raise SchedulerError(f"cannot write to the staging directory: {reply.complaint}")
        claimed, host, ready, end = reply.text.strip().split("/")
        cause, _, status = end.partition(" ")
        code = int(status) if status.isdecimal() else None
        reports.append(Report(bool(claimed), host or None, bool(ready), cause or None, code))
    return reports


def _deliver(directory: str, delivery: Delivery) -> str:
    # The file holds the step's environment, so its first act is to remove itself.
    run = (
        f'{{ d={quote(directory)}; rm -f "$d/run"\n{exports(delivery.environment)}'
        f'cd {quote(delivery.workdir)} || {{ echo exit 126 >"$d/exit"; exit; }}\n'
        f"exec {join(delivery.argv)}; }}\n"
    )
    script = ""
    if delivery.script is not None:
        text = quote(delivery.script.decode(errors="surrogateescape"))
        script = f'printf %s {text} >"$d/script" && chmod u+x "$d/script" && '
    return (
        f'[ -e "$d/run" ] || [ -e "$d/claim" ] || {{ mkdir -p "$d" && {script}'
        f'printf %s {quote(run)} >"$d/new$$" && mv "$d/new$$" "$d/run"; }} || exit\n'
    )


async def sweep(sessions: Sessions, root: str, in_use: Collection[str]) -> None:
    await sessions.run("", [sweeping(root, "live-*", in_use, "rm -rf")])
