"""The environment that the user would have after logging in and running the cluster's `setup`.

Profiles and `module load` are slow and chatty, so they run once, and later commands are given the
variables that they changed. Those are held in memory only.
"""

import os
import secrets
from shlex import quote

from msgspec import Struct

from qherd.model.command import Reply
from qherd.model.errors import SchedulerError
from qherd.model.units import uptime
from qherd.transport.script import VARIABLE_NAME, Step, exports
from qherd.transport.session import Sessions

_OF_ONE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "IFS", "SHELLOPTS", "BASHOPTS", "QHERD_SCRIPT")


class Account(Struct, frozen=True):
    user: str
    home: str
    clock_origin: float
    """Its time when our `uptime` was zero."""
    environment: dict[str, str]
    from_setup: dict[str, str]
    prelude: str
    """Shell text that turns a plain session's environment into `environment`."""
    within_deadline: str
    """A prefix that ends a command on the cluster itself; empty where there is no `timeout`."""

    def resolve(self, path: str) -> str:
        """Paths start from the home directory, with or without `~/`."""
        if path == "~" or path.startswith("~/"):
            path = path[2:]
        return path if path.startswith("/") else f"{self.home.rstrip('/')}/{path}".removesuffix("/")


async def discover_account(sessions: Sessions, setup: str | None) -> Account:
    mark = secrets.token_hex(12)
    dump = f"printf {mark}; env -0; printf {mark}"
    limit = f"timeout -k 1 {sessions.timeout:g} "
    steps = [Step("id -un || id -u"), Step("date +%s"), Step(f"{limit}true"), Step(dump)]
    if sessions.channel.remote:
        # This line means the same to sh, csh and fish, and csh takes -l only as its sole option.
        line = quote("exec sh -c 'eval \"$QHERD_SCRIPT\"'")
        login = f'QHERD_SCRIPT={quote(dump)} $qherd_limit "${{SHELL:-sh}}" -l'
        steps.append(Step(f"{limit}true && qherd_limit={quote(limit)}; echo {line} | {login}"))
    asked_at = uptime()
    user, clock, timeout, plain_dump, *login_dump = await sessions.run("", steps, urgent=True)
    plain = _variables(plain_dump, mark)
    if not (plain and clock.text.strip().isdigit()):
        raise SchedulerError(f"the account has no usable shell: {plain_dump.complaint}")
    # A profile that ends or replaces its shell still leaves us the plain environment.
    logged_in = _variables(login_dump[0], mark) if login_dump else {}
    before = plain | logged_in | {"PATH": _merged_path(logged_in, plain)}
    after = before
    if setup:
        [reply] = await sessions.run(
            _prelude(plain, before), [_setup_step(setup, dump)], urgent=True
        )
        if not (after := _variables(reply, mark)):
            raise reply.failure(f"the setup `{setup}`")
    return Account(
        user=user.text.strip(),
        home=plain.get("HOME", "/"),
        clock_origin=int(clock.text) - asked_at,
        environment=after,
        from_setup=dict(after.items() - before.items()),
        prelude=_prelude(plain, after),
        within_deadline="" if timeout.status else limit,
    )


def _setup_step(setup: str, dump: str) -> Step:
    """`module` is a shell function, which sites define for a login bash."""
    script = (
        "{ command -v module || { [ -f ~/.bashrc ] && . ~/.bashrc; }; } "
        ">/dev/null 2>&1 </dev/null; "
        f"PATH=$QHERD_SCRIPT; {{ eval {quote(setup)}; }} </dev/null && {{ {dump}; }}"
    )
    return Step(f'QHERD_SCRIPT=$PATH "$(command -v bash || echo sh)" -lc {quote(script)}')


def _variables(reply: Reply, mark: str) -> dict[str, str]:
    parts = os.fsdecode(reply.stdout).split(mark, 1)[1:]
    entries = parts[0].rpartition(mark)[0].split("\0")[:-1] if parts else []
    pairs = (entry.partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name not in _OF_ONE_SHELL}


def _merged_path(logged_in: dict[str, str], plain: dict[str, str]) -> str:
    """What a login adds comes first; what it would drop is kept."""
    kept = plain.get("PATH", os.defpath).split(":")
    added = [entry for entry in logged_in.get("PATH", "").split(":") if entry not in ("", *kept)]
    return ":".join(added + kept)


def _prelude(plain: dict[str, str], wanted: dict[str, str]) -> str:
    removed = filter(VARIABLE_NAME.fullmatch, plain.keys() - wanted.keys())
    changed = {name: value for name, value in wanted.items() if plain.get(name) != value}
    return f"unset qherd_none {' '.join(removed)}\n{exports(changed)}"
