"""The user's SSH configuration, narrowed so that a login offers one stored key and no other.

No option takes back an `IdentityFile`. So the login gets a file of its own, made from what `ssh -G`
says of the destination, and jump hosts are spelt out as commands that read the user's.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from shlex import join

from qherd.model.errors import Unreachable

Config = Mapping[str, str]
Resolve = Callable[[Sequence[str]], Awaitable[Config]]
"""Runs `ssh -G` with these arguments."""

_MOST_JUMPS = 10
_LEFT_OUT = re.compile(
    r"host|identit\w+|certificatefile|pkcs11provider|securitykeyprovider|addkeystoagent|proxyjump"
    # These are applied already, or are for the sessions, which read the user's own file.
    r"|canonical\w+|control\w+|(send|set)env|(local|remote|dynamic)forward|xauthlocation"
)
_ONE_WORD = ("user", "hostkeyalias", "revokedhostkeys")
_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.*)@)?\[?(?P<host>.*?)]?(?::(?P<port>\d+))?")


def narrowed(config: Config) -> str:
    lines = []
    for key, value in config.items():
        if key == "hostname":
            value = _literal(value)
        elif key in _ONE_WORD:
            value = _quoted(value)
        elif key.endswith("knownhostsfile"):
            # `ssh -G` joins the paths with spaces, which they may hold too.
            value = " ".join(map(_quoted, re.split(" (?=[/~])", value)))
        if not _LEFT_OUT.fullmatch(key):
            lines.append(f"{key} {value}\n")
    return "".join(lines)


def path_option(name: str, path: Path) -> str:
    return f"{name}={_quoted(_literal(str(path)))}"


def as_arguments(*options: str) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def offering(agent: Path, public_key: Path) -> list[str]:
    return [path_option("IdentityAgent", agent), path_option("IdentityFile", public_key)]


async def jump_options(
    config: Config, user_file: Sequence[str], offer: Sequence[str], resolve: Resolve, depth: int = 0
) -> list[str]:
    """What `ProxyJump` does, except that a hop with no agent of its own gets the `offer` too.

    The agent is named in no environment, from which a user's `ProxyCommand` might forward it.
    """
    if "proxyjump" not in config:
        return []
    if depth == _MOST_JUMPS:
        raise Unreachable(f"the jump hosts form a loop, through {config['proxyjump']}")
    earlier, _, last = _expanded(config["proxyjump"], config).rpartition(",")
    hop = _HOP.fullmatch(last)
    assert hop
    flags = [*user_file]
    for flag, value in (("-l", hop["user"]), ("-p", hop["port"])):
        flags += [flag, value] if value else []
    own = await resolve([*flags, *(["-J", earlier] if earlier else []), "--", hop["host"]])
    options = [] if "identityagent" in own else [*offer]
    options += await jump_options(own, user_file, offer, resolve, depth + 1)
    target = f"[{config['hostname']}]:{config['port']}"
    argv = ["ssh", "-a", *flags, *as_arguments(*options), "-W", target, "--", hop["host"]]
    return [f"ProxyCommand={_literal(join(argv))}"]


def _expanded(text: str, config: Config) -> str:
    names = {"h": "hostname", "n": "host", "p": "port", "r": "user"}
    return re.sub("%([%hnpr])", lambda token: config.get(names.get(token[1], ""), "%"), text)


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", word))
