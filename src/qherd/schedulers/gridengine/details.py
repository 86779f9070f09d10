"""What only `qstat -j` tells: a job's files, its script, and why it waits or is in error.

Its answer holds whole environments, so no part of it is ever quoted in a message.
"""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.model.command import Command, Reply
from qherd.model.errors import SchedulerError
from qherd.model.job import Job, JobState
from qherd.schedulers.gridengine import values
from qherd.schedulers.gridengine.jobs import IN_ERROR, job_number
from qherd.schedulers.gridengine.output import merged_pattern
from qherd.schedulers.gridengine.site import chained
from qherd.schedulers.parsing import epoch

_MOST_A_POLL = 300
_WAITING_A_POLL = 20
_NO_LIMIT = 2**31 - 1
# Arguments: a user; the newest job to skip unless it is in error; the most to pick; further jobs.
_DESCRIBE = """
listing=$("$program" -u "$1" -xml) || exit
printf '%s\\n' "$listing" | awk -F '[<>]' -v newest="$2" -v most="$3" -v further="$4" '
  function pick(job) { if (!picked[job]++) printf "%s%s", job, (++count % 1000 ? "," : "\\n") }
  $2 == "JB_job_number" { job = $3 }
  $2 == "state" && (job + 0 > newest + 0 || $3 ~ /E/) && count < most + 0 { pick(job) }
  END { for (i = split(further, jobs, ","); i; i--) pick(jobs[i]); print "" }' |
while read -r jobs; do [ -z "$jobs" ] || "$program" -j "${jobs%,}" -xml || exit; done
"""
_ANSWER = re.compile(r"(?s)<(detailed_job_info|unknown_jobs)\b.*?</\1>\s*")
_ERROR = re.compile(r"<JAT_task_number>(\d+)<|<QIM_message>(?:[\d/]+ [\d:.]+ \[[\d:]+\]: )?([^<]*)")
_MESSAGE = re.compile(r"(?s)<MES_job_number_list>(.*?)<MES_message>([^<]*)")


class Details(Struct, frozen=True, kw_only=True):
    submitted_at: datetime | None
    account: str | None
    script: str
    workdir: str
    stdout: str | None
    stderr: str | None
    errors: dict[str, str]
    """By task."""


def own_jobs_command(settings: ClusterSettings, user: str) -> Command:
    return chained(settings, "qstat", _DESCRIBE, user, "0", str(_NO_LIMIT), "")


def parse_details(reply: Reply) -> dict[str, Details]:
    """By job number."""
    text = reply.text
    if reply.status:
        raise reply.failure("qstat -j", is_private=True)
    first, *answers = re.split(r"<\?xml[^>]*>\s*", text)
    if first.strip() or not all(map(_ANSWER.fullmatch, answers)):
        raise SchedulerError("qstat -j printed something unexpected or cut short")
    return {job.partition("<")[0]: _parse_job(job) for job in text.split("<JB_job_number>")[1:]}


def _parse_job(text: str) -> Details:
    def field(tag: str, within: str = text) -> str:
        return values.unescape(within.partition(f"<{tag}>")[2].partition("<")[0])

    def path(tag: str) -> str | None:
        return field("PN_path", text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]) or None

    errors: dict[str, str] = {}
    task = ""
    for new_task, message in _ERROR.findall(text):
        task = new_task or task
        if message:
            errors.setdefault(task, values.unescape(message).removeprefix("error: ").strip())
    stdout, stderr = path("JB_stdout_path_list"), path("JB_stderr_path_list")
    if field("JB_merge_stderr") == "true":
        stderr = merged_pattern(stdout)
    # Some forks count in thousandths or millionths of a second.
    submitted = field("JB_submission_time")
    account = field("JB_account")
    return Details(
        submitted_at=epoch(submitted[:10]) if submitted.isdecimal() else values.moment(submitted),
        account=(account if account != "sge" else "") or field("JB_project") or None,
        script=field("JB_script_file"),
        workdir=field("JB_cwd") or "~",
        stdout=stdout,
        stderr=stderr,
        errors=errors,
    )


def _waiting_reasons(text: str) -> dict[str, str]:
    """The scheduler's first remark on each job, and under the empty key its last on them all."""
    reasons: dict[str, str] = {}
    for jobs, message in reversed(_MESSAGE.findall(text)):
        reasons |= dict.fromkeys(re.findall(r"<ULNG_value>(\d+)<", jobs), values.unescape(message))
    general = re.findall(r"<MES_message>([^<]*)", text.partition("<SME_global_message_list>")[2])
    if general and general[-1].startswith("All queues dropped"):
        reasons[""] = values.unescape(general[-1])
    return reasons


class DetailBook:
    """Asks about each of the user's jobs once, and again only while it waits or is in error.

    Other users' jobs are asked about only when in error, from the poll after the one that saw it.
    """

    def __init__(self, settings: ClusterSettings, user: str) -> None:
        self._settings = settings
        self._user = user
        self._known: dict[str, Details] = {}
        self._newest = 0
        self._own_wanted: list[str] = []
        self._others_wanted: list[str] = []

    def command(self, everyone: bool) -> Command:
        further = ",".join(self._own_wanted + (self._others_wanted if everyone else []))
        arguments = (self._user, str(self._newest), str(_MOST_A_POLL), further)
        return chained(self._settings, "qstat", _DESCRIBE, *arguments)

    def in_error(self, number: str) -> bool:
        return number in self._known and bool(self._known[number].errors)

    def complete(self, listed: Sequence[Job], reply: Reply, everyone: bool) -> list[Job]:
        """The listing stands without the details, so a failure here only leaves them out."""
        try:
            known, reasons = self._known | parse_details(reply), _waiting_reasons(reply.text)
        except SchedulerError:
            known, reasons = self._known, {}
        own = {job_number(job): job for job in listed if job.user == self._user}
        if everyone:
            stuck = {job_number(job): job for job in listed if job.reason == IN_ERROR}
            self._others_wanted = [n for n in stuck if n not in own][:_MOST_A_POLL]
        waiting = [n for n, job in own.items() if job.state is JobState.PENDING]
        missing = [n for n in own if n not in known]
        self._own_wanted = missing[:_MOST_A_POLL] + waiting[:_WAITING_A_POLL]
        self._newest = max(map(int, own), default=0)
        self._known = {n: known[n] for n in (*own, *self._others_wanted) if n in known}
        return [
            _with_details(job, found, reasons)
            if (found := self._known.get(job_number(job)))
            else job
            for job in listed
        ]


def _with_details(job: Job, details: Details, reasons: dict[str, str]) -> Job:
    reason = job.reason
    if reason == IN_ERROR and details.errors:
        reason = details.errors.get(job.array_tasks or "") or next(iter(details.errors.values()))
    elif job.state is JobState.PENDING:
        reason = reasons.get(job_number(job)) or reasons.get("")
    return replace(
        job,
        reason=reason,
        submitted_at=None if job.restarts else job.submitted_at or details.submitted_at,
        account=details.account,
        workdir=details.workdir,
        stdout=details.stdout,
        stderr=details.stderr,
    )
