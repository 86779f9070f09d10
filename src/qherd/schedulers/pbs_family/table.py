"""The light listing, `qstat -a`, whose columns cut long values, in Torque's case silently."""

import re
from collections.abc import Collection, Iterable
from sys import intern

from qherd.model.job import QUEUED, Job, JobState
from qherd.schedulers.parsing import number, unexpected
from qherd.schedulers.pbs_family import jobs, reasons, values

_HEADING = re.compile(r"(?m)^Job I[Dd] +Username +Queue .*\n(-+) (-+) (-+) [- ]+\n")
_ROW = re.compile(
    r"(?P<id>\d\S*) +(?P<user>\S+) +(?P<queue>\S+) +(?P<name>\S(?:.*\S)?) +\S+ +(?P<nodes>\S+) +"
    r"(?P<cpus>\S+) +(?P<memory>\S+) +(?P<limit>\S+) +(?P<letter>[A-Z]) +[\d:*-]+ *"
)
_WHOLE_LIMIT = re.compile(r"(\d+:\d\d)(:\d\d)?")


class Table:
    """Restores what the columns cut from what other answers spell out, and never by guessing."""

    def __init__(self, cluster: str, user: str, states: dict[str, JobState]) -> None:
        self._cluster = cluster
        self._user = user
        self._states = states
        self._suffixes: set[str] = set()
        self._seen_whole: set[str] = set()
        self._followed_tasks: set[str] = set()

    def learn_ids(self, ids: Iterable[str]) -> None:
        """Any whole id shows how this server's ids end."""
        matches = filter(None, map(values.JOB_ID.fullmatch, ids))
        self._suffixes.update(match[3][1:] for match in matches)

    def is_whole(self, job_id: str) -> bool:
        """Only if it ends as an id does that is known to be whole."""
        suffix = job_id.partition(".")[2]
        return suffix in self._suffixes or suffix in self._seen_whole

    def parse(self, text: str, queues: Collection[str], own_ids: list[str] | None) -> list[Job]:
        """`own_ids`, if known, tells this user from others whose names start alike."""
        if not text.strip():
            return []
        if not ((heading := _HEADING.search(text)) and text.endswith("\n")):
            raise unexpected("qstat -a", text[-200:])
        lines = [line for line in text[heading.end() :].split("\n") if line.strip()]
        if not lines:
            raise unexpected("qstat -a", text[-200:])
        own = None if own_ids is None else {re.split(r"\D", own_id)[0] for own_id in own_ids}
        server = re.findall(r"(?m)^([\w.-]+):", text[: heading.start()])[-1:]
        id_width, user_width, queue_width = map(len, heading.groups())
        records: list[jobs.Array | Job] = []
        for line in lines:
            if not (row := _ROW.fullmatch(line)):
                raise unexpected("qstat -a", line)
            job_id = self._whole_id(row["id"], id_width, server)
            mine = own is None or re.split(r"\D", job_id)[0] in own
            user = _completed(row["user"], user_width, [self._user] if mine else [])
            job = self._job(row, job_id, user, _completed(row["queue"], queue_width, queues))
            records.append(jobs.Array(job.id, (job,)) if job.parent == job.id else job)
        return jobs.flatten(records)

    def without_own_ends(self, listed: list[Job]) -> list[Job]:
        """The table has no exit status. Leaving an ended job out has its outcome looked up.

        A task that was never seen active stays, or its array would be summed up without it.
        """
        followed = self._followed_tasks
        own_tasks = [job for job in listed if job.parent and job.user == self._user]
        self._followed_tasks = {
            job.id for job in own_tasks if job.state is not JobState.GONE or job.id in followed
        }
        return [
            job
            for job in listed
            if job.state is not JobState.GONE
            or job.user != self._user
            or (job.parent and job.id not in followed)
        ]

    def _whole_id(self, cell: str, width: int, server: list[str]) -> str:
        sequence, dot, start = cell.removesuffix("*").partition(".")
        # Torque leaves the column's last place blank.
        if len(cell) < width - 1 and not cell.endswith("*"):
            self._seen_whole.add(start)
            return cell
        for suffixes in (self._suffixes, server):
            fitting = [suffix for suffix in suffixes if dot and suffix.startswith(start)]
            if len(fitting) == 1:
                self._seen_whole.add(fitting[0])
                return f"{sequence}.{fitting[0]}"
        return cell

    def _job(self, row: re.Match[str], job_id: str, user: str, queue: str) -> Job:
        letter, limit = row["letter"], _WHOLE_LIMIT.fullmatch(row["limit"])
        state = self._states.get(letter, JobState.UNKNOWN)
        task = re.match(r"\d+\[([0-9]{0,10})\]", job_id)
        return Job(
            cluster=self._cluster,
            id=job_id,
            name=row["name"],
            user=intern(user),
            queue=intern(queue),
            state=state,
            native_state=letter,
            reason=reasons.of_waiting(letter, None, None, None) if state in QUEUED else None,
            time_limit=(values.seconds(limit[1] + (limit[2] or ":00")) or None) if limit else None,
            cpus=number(row["cpus"]),
            # A size that has lost its unit has been cut.
            memory=values.size_bytes(row["memory"]) if row["memory"][-1].isalpha() else None,
            node_count=number(row["nodes"]),
            parent=values.with_tasks(job_id, "") if task else None,
            array_tasks=(task[1] or None) if task else None,
        )


def _completed(cell: str, width: int, known: Collection[str]) -> str:
    if (len(cell) < width and not cell.endswith("*")) or cell in known:
        return cell
    fitting = [name for name in known if name.startswith(cell.removesuffix("*"))]
    return fitting[0] if len(fitting) == 1 else cell
