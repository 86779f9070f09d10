"""Jobs that the server has forgotten, from the event logs that `bhist -l` reads."""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from qherd.model.command import Command, Reply
from qherd.model.job import Job, JobState
from qherd.schedulers.lsf import values
from qherd.schedulers.lsf.jobs import TOKEN, ended_state
from qherd.schedulers.parsing import number, unexpected

_LOG_FILES = "10"
_WRAP = "\n" + " " * 21
_HEADING = re.compile(r"Job <(\d+)(?:\[(\d+)\])?>, (?:Job Name <(.*?)>, )?User <([^>]+)>")
_EVENT = re.compile(r"(?m)^\w{3} (\w{3} +\d+ [\d:]+(?: \d{4})?): (?:\[\d+\] )?(.*)")
_SUMMARY = re.compile(r"Summary of time in seconds.*\n.*TOTAL *\n.*\d *\n[\s-]*$")


def by_id(ids: Sequence[str]) -> Command:
    return values.query("bhist", "-l", "-n", _LOG_FILES, *ids)


def submitted_since(user: str, since: datetime) -> Command:
    return values.query("bhist", "-l", "-a", "-u", user, "-S", f"{since:%Y/%m/%d/%H:%M},")


def _blocks(reply: Reply) -> list[tuple[re.Match[str], str]]:
    """Each job's heading and its text, unwrapped. The text holds the script, so is never quoted."""
    texts = re.split(r"(?m)^(?=Job <[^>]*>,)", reply.text.replace(_WRAP, ""))[1:]
    if not texts and values.says_no_jobs(reply):
        return []
    if not texts:
        raise reply.failure("bhist") if reply.status else unexpected("bhist", reply.stdout)
    blocks = []
    for text in texts:
        if not ((heading := _HEADING.match(text)) and _SUMMARY.search(text)):
            raise unexpected("bhist", text.partition(",")[0])
        blocks.append((heading, text))
    return blocks


def parse_tokens(reply: Reply) -> dict[str, str]:
    return {
        token[1]: heading[1]
        for heading, text in _blocks(reply)
        for words in text.partition("\n")[0].partition("Job Description <")[2].split(">")
        if (token := TOKEN.search(words))
    }


def parse_outcomes(cluster: str, today: date, reply: Reply) -> list[Job]:
    """With no submit time: `bjobs` may have given it only to the minute, and it would not match."""
    tomorrow = today + timedelta(days=1)
    outcomes = []
    for heading, text in _blocks(reply):
        job_id, task, name, user = heading.groups()
        started = None
        ending: list[tuple[str, str]] = []
        for when, event in _EVENT.findall(text):
            if event.startswith(("Dispatched", "Starting", "Started", "Pending")):
                started = None if event.startswith("Pending") else values.moment(when, tomorrow)
                ending = []
            elif event.startswith(("Done successfully", "Exited", "Completed <exit>")):
                ending.append((when, event))
        if not ending:
            continue
        words = " ".join(event for _, event in ending)
        done = words.startswith("Done")
        state = JobState.COMPLETED if done else ended_state(words)
        outcomes.append(
            Job(
                cluster=cluster,
                id=f"{job_id}[{task}]" if task else job_id,
                name=(name or "").removesuffix(f"[{task}]"),
                user=user,
                queue=_first(r"to Queue <([^>]+)>", text),
                state=state,
                native_state="DONE" if done else "EXIT",
                reason=_first(r"(TERM_\w+[^;.]*)", words),
                exit_code=0 if done else number(_first(r"exit code (\d+)", words)),
                signal=number(_first(r"by signal (\d+)", words)),
                started_at=started,
                ended_at=values.moment(ending[0][0], tomorrow),
                parent=job_id if task else None,
                array_tasks=task,
                workdir=_first(r"Execution CWD <([^>]+)>", text),
                stdout=_first(r"Output File(?: \(overwrite\))? <([^>]+)>", text),
                stderr=_first(r"Error File(?: \(overwrite\))? <([^>]+)>", text),
            )
        )
    return outcomes


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None
