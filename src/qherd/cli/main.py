"""The entry point. A command's module is loaded only when it is run, to keep start-up short."""

import gc
import os
import sys
from importlib import import_module

import click

from qherd import __version__
from qherd.cli.terminal import warn
from qherd.model.errors import Invalid, QherdError

_SECTIONS = {
    "Look": {
        "page": "open",
        "look": "clusters queues jobs history",
        "show": "show",
        "events": "events",
        "alerts": "alerts",
    },
    "Act on jobs": {
        "submit": "submit",
        "act": "cancel hold release",
        "follow": "wait logs fetch",
        "work": "work decide",
    },
    "Share and hold resources": {"share": "classes reserve drive", "service": "service"},
    "Nodes": {
        "nodes": "nodes node processes",
        "node_actions": "drain resume evict",
        "agent": "agent",
        "sources": "sources",
    },
    "Run and set up": {
        "setup": "add remove login doctor serve stop completion",
        "access": "token audit",
        "credential": "credential",
        "backup": "backup restore",
    },
}
_MODULES = {
    name: module
    for section in _SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"qherd.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            commands = (self.get_command(ctx, name) for name in " ".join(section.values()).split())
            with formatter.section(title):
                formatter.write_dl(
                    [(c.name or "", c.get_short_help_str(66)) for c in commands if c]
                )

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (QherdError, OSError) as error:
            warn(str(error))
            sys.exit(2 if isinstance(error, Invalid) else 1)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="qherd")
def qherd() -> None:
    """One live view of, and one control point for, all your batch clusters.

    Start with `qherd add NAME`, where `ssh NAME` reaches a login node.
    """


def main() -> None:
    gc.freeze()
    # A name that this locale cannot spell must not end the listing.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    qherd(prog_name="qherd")
