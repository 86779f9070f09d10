"""Quoting, framing, deadlines and caps, on this machine's shells."""

import asyncio
import os
import subprocess

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qherd.config import ClusterSettings
from qherd.config.values import Duration
from qherd.model.command import Command, Reply
from qherd.model.errors import SchedulerError, Unreachable
from qherd.transport import mailbox
from qherd.transport.channel import Channel
from qherd.transport.script import Frame, Outputs, Step
from qherd.transport.session import Sessions
from qherd.transport.shell import Shell
from qherd.transport.staging import Staging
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


def test_a_sweep_takes_only_old_directories_of_its_own_that_are_not_in_use(tmp_path):
    token, used, unclaimed, young = (letter * 16 for letter in "abcd")
    for name in (token, used, unclaimed, young, "notes", "live-old", "live-used"):
        (tmp_path / name).mkdir()
        if name != unclaimed:
            (tmp_path / name / ".claim").touch()
        if name != young:
            os.utime(tmp_path / name, (0, 0))

    async def sweep():
        shell = Shell(Channel(), ClusterSettings(staging=str(tmp_path)))
        await Staging(shell, await shell.account()).sweep([used])
        await mailbox.sweep(shell.sessions, str(tmp_path), ["live-used"])

    asyncio.run(sweep())
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {used, unclaimed, young, "notes", "live-used"}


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


@given(st.lists(st.tuples(st.integers(0, 255), st.binary()), min_size=1), st.integers(1, 80))
def test_an_answer_reads_the_same_however_it_is_cut(steps, size):
    frame = Frame()
    # Each output ends as a marker begins.
    steps = [(status, output + frame.step_end[: size % 20]) for status, output in steps]
    ends = (b"%s%s%d\n" % (output, frame.step_end, status) for status, output in steps)
    answer, stdout = b"a banner" + frame.begin + b"".join(ends) + frame.end, Outputs(frame)
    for start in range(0, len(answer), size):
        stdout.feed(answer[start : start + size])
    assert frame.replies(stdout, answer) == [Reply(status, out, out) for status, out in steps]


@pytest.mark.parametrize("statuses", [(b"x", b"0"), (b"0", b"1"), (b"9999", b"0"), (b"", b"")])
def test_a_garbled_status_is_no_answer(statuses):
    frame = Frame()
    out, err = (frame.begin + frame.step_end + status + b"\n" + frame.end for status in statuses)
    with pytest.raises(Unreachable, match="garbled"):
        (stdout := Outputs(frame)).feed(out)
        frame.replies(stdout, err)


def test_a_large_answer_is_digested_in_order_and_a_slow_digest_holds_up_no_command(tmp_path):
    pieces, done = [], tmp_path / "done"

    def digest(piece):
        until(lambda: done.exists())
        pieces.append(piece)

    steps = [Step(f"seq 2000000; touch {done}"), Step("seq 500000")]
    first, second = asyncio.run(Sessions(Channel(), 60).run("", steps, digest=digest))
    assert pieces and len(second.stdout.split()) == 500_000
    assert b"".join([*pieces, first.stdout]) == subprocess.check_output(["seq", "2000000"])


def test_a_piece_that_cannot_be_digested_fails_the_whole():
    complaints = iter(["not a listing"])

    def digest(_):
        for complaint in complaints:
            raise SchedulerError(complaint)

    with pytest.raises(SchedulerError, match="not a listing"):
        asyncio.run(Sessions(Channel(), 60).run("", [Step("seq 2000000")], digest=digest))


def test_an_answer_with_no_end_is_no_answer():
    with pytest.raises(Unreachable, match="middle of an answer"):
        asyncio.run(Sessions(Channel(), 5).run("", [Step("echo rows; exit 0")]))


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_script_that_is_cut_short_runs_nothing(shell):
    script = Frame().script("", [Step("echo ran"), Step("echo ran")])
    for length in range(0, script.rindex(b"}"), 5):
        assert subprocess.run([shell], input=script[:length], capture_output=True).stdout == b""
    assert subprocess.run([shell], input=script, capture_output=True).stdout.count(b"ran") == 2
