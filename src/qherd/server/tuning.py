"""The interpreter's settings that suit a server with one event loop and a few threads."""

import sys

_SWITCH_SECONDS = 0.0002
"""A thread that wants the interpreter back waits this long each time. At Python's 5 ms, a busy
event loop starves the threads that read the store, and a parsing thread holds up requests."""


def tune_interpreter() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
