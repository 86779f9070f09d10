"""What the command line shows."""

import csv
import io
import re
import signal
import subprocess

import pytest
from rich.cells import cell_len

from qherd import Request
from tests.conftest import running_qherd
from tests.labs.daemons import until
from tests.labs.terminal import Terminal

NAMES = ["=cmd|' /C calc'!A0", "\x1b[2J\x9b[red]x\u202e", "漢字" * 40, 'a,"b"\nc']


@pytest.fixture(scope="module")
def qherd():
    with running_qherd() as started:
        client = started.start()
        client.wait(client.submit_many([Request(command=("true",), name=name) for name in NAMES]))
        yield started


@pytest.mark.parametrize("columns", [40, 80, 200])
@pytest.mark.parametrize("command", ["jobs", "queues", "nodes", "events", "history", "work"])
def test_tables_fit_and_show_the_age_of_their_data(qherd, command, columns):
    text = qherd.run(command, env={"COLUMNS": str(columns)}).stdout
    assert max(map(cell_len, text.splitlines())) <= columns
    assert re.search(r"Polled: local \w+ ago", text) and not re.search("[\x1b\x9b\u202e]", text)


def test_names_stay_text_in_csv_and_whole_in_json(qherd):
    rows = csv.DictReader(io.StringIO(qherd.run("jobs", "--csv", "--sort", "id", "-n", "4").stdout))
    assert [row["name"] for row in rows] == [f"'{NAMES[0]}", *NAMES[1:]]
    assert [job["name"] for job in qherd.json("jobs", "--sort", "id", "-n", "4")] == NAMES
    assert re.search(r"^1 of \d", qherd.run("jobs", "--limit", "1").stdout, re.MULTILINE)


def test_a_jobs_output_cannot_drive_the_terminal(qherd):
    printing = ["printf", r"\033]0;title\007\033[31mred"]
    status, screen = Terminal(qherd, "submit", "--wait", "--", *printing).finish()
    assert status == 0 and "\x1b]" not in screen and "\x1b[31mred" in screen
    assert qherd.run("submit", "--wait", "--", *printing).stdout == "\x1b]0;title\x07\x1b[31mred"


def test_watch_redraws_and_wait_spins(qherd):
    watching = Terminal(qherd, "jobs", "--watch")
    until(lambda: "Polled" in watching.screen)
    work = qherd.client.submit(["sleep", "600"], name="newcomer")
    until(lambda: "newcomer" in watching.screen)
    watching.process.send_signal(signal.SIGINT)
    status, screen = watching.finish()
    assert status == 130 and "Traceback" not in screen
    waiting = Terminal(qherd, "wait", work.id)
    until(lambda: f"{work.id} is running" in waiting.screen)
    qherd.run("wait", "--timeout=1s", work.id, status=124)
    qherd.run("cancel", work.id)
    assert waiting.finish()[0] == 1


def test_following_is_quiet_when_its_reader_leaves(qherd):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with qherd.spawn("events", "--follow", "--json", "--after=0", **pipes) as following:
        assert following.stdout.readline().startswith(b'{"seq":1,')
        following.stdout.close()
        qherd.client.submit(["true"])
        assert (following.stderr.read(), following.wait()) == (b"", 0)


def test_completion_knows_commands_and_clusters(qherd):
    def complete(line):
        words = {
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
            "_QHERD_COMPLETE": "bash_complete",
        }
        return qherd.run(env=words).stdout.split()

    assert "_QHERD_COMPLETE=bash_complete" in qherd.run("completion", "bash").stdout
    assert (complete("qherd qu"), complete("qherd jobs -c l")) == (
        ["plain,queues"],
        ["plain,local"],
    )
    assert "Act on jobs" in qherd.run("--help").stdout
