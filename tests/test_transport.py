"""Quoting, framing, deadlines and caps, on this machine's shells."""

import asyncio
import subprocess

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qherd.config import ClusterSettings
from qherd.config.values import Duration
from qherd.model.command import Command
from qherd.model.errors import SchedulerError, Unreachable
from qherd.transport.channel import Channel
from qherd.transport.script import Frame, Step
from qherd.transport.session import Sessions
from qherd.transport.shell import Shell
from tests.labs.daemons import until

TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))


def run(*commands, **options):
    return asyncio.run(Shell(Channel(), ClusterSettings(**options)).run(commands))


@settings(max_examples=25)
@given(st.lists(TEXT, min_size=1), TEXT)
def test_any_argument_and_variable_arrives_exactly(words, value):
    printing = Command(
        ("sh", "-c", 'printf "%s\\0" "$@"; printf %s "$V" >&2', "sh", *words), {"V": value}
    )
    [reply] = run(printing)
    assert (reply.text.split("\0")[:-1], reply.stderr.decode()) == (words, value)


def test_each_command_has_its_own_status_and_a_required_one_stops_the_rest(tmp_path):
    replies = run(Command(("sh", "-c", "exit 7")), Command(("printf", "x")))
    assert [(reply.status, reply.stdout) for reply in replies] == [(7, b""), (0, b"x")]
    failing = Command(("sh", "-c", "echo why >&2; exit 1"), required=True)
    with pytest.raises(SchedulerError, match="status 1: why"):
        run(failing, Command(("touch", str(tmp_path / "later"))))
    assert not (tmp_path / "later").exists()


def test_a_command_past_its_deadline_is_ended(tmp_path):
    hanging = Command(("sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 600"), required=True)
    with pytest.raises(SchedulerError, match="did not finish within 1 s"):
        run(hanging, timeout=Duration(1))
    until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("flood", ["yes", "yes >&2"])
def test_output_is_capped(flood):
    with pytest.raises(SchedulerError, match="exceeds the cap"):
        asyncio.run(Sessions(Channel(), 5, output_cap=1 << 20).run("", [Step(flood)]))


def test_an_answer_with_no_end_is_no_answer():
    with pytest.raises(Unreachable, match="middle of an answer"):
        asyncio.run(Sessions(Channel(), 5).run("", [Step("echo rows; exit 0")]))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_script_that_is_cut_short_runs_nothing(shell):
    script = Frame().script("", [Step("echo ran"), Step("echo ran")])
    for length in range(0, script.rindex(b"}"), 5):
        assert subprocess.run([shell], input=script[:length], capture_output=True).stdout == b""
    assert subprocess.run([shell], input=script, capture_output=True).stdout.count(b"ran") == 2
