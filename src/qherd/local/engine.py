"""Hands out this machine's cores and memory shares, as the fair-share planner says."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from qherd.config import ClusterSettings
from qherd.local.job_files import JobFiles, Spec
from qherd.local.listing import HOST, Rows
from qherd.local.live_job import LiveJob
from qherd.model.classes import SchedulingClass, Share
from qherd.model.cluster import LOCAL, Node, NodeStatus, Queue
from qherd.model.errors import Invalid
from qherd.model.job import Job, JobState
from qherd.model.observation import Observation
from qherd.model.request import Action, Options, Submission
from qherd.model.tasks import task_set
from qherd.model.units import format_size, now
from qherd.planning.fair_share import NOTHING, Size, plan

KEPT_DAYS = 30


class Engine:
    def __init__(self, root: Path, settings: ClusterSettings, user: str) -> None:
        self._root, self._user = root, user
        self._cpus = settings.cpus or os.cpu_count() or 1
        self._quantum = settings.share_quantum
        self._memory = settings.memory or psutil.virtual_memory().total
        self._shares = max(self._memory // self._quantum, 1)
        self._offline_file = root / "offline"
        self._notify: Callable[[], None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        root.mkdir(0o700, exist_ok=True)
        everything = self._all_files()
        self._last_id = int(everything[-1].id) if everything else 0
        self._live = {f.id: LiveJob(f, f.spec(), user) for f in everything if not f.is_over}

    def start(self, notify: Callable[[], None]) -> None:
        self._notify = notify
        for job in self._live.values():
            for task in job.running:
                self._watch(job, task, None)
        self.schedule()

    @property
    def is_running(self) -> bool:
        return self._notify is not None

    def close(self) -> None:
        """Running tasks carry on under their runners."""
        self._notify = None

    def describe(self, submission: Submission) -> list[str]:
        """Raises `Invalid` for what could never run here."""
        options = submission.options
        refusals = {
            "has no scheduler to pass native options to": submission.native,
            f"has only the queue `{LOCAL}`": options.queue not in (None, LOCAL),
            "is one node": (options.nodes or 1) > 1,
            "does not hand out GPUs": options.gpus,
            f"has only {self._cpus} cores": (options.cpus or 1) > self._cpus,
            f"has only {format_size(self._shares * self._quantum)} of memory": (
                self._shares_of(options) > self._shares
            ),
            f"has no directory {submission.directory}": not Path(submission.directory).is_dir(),
        }
        for cause, applies in refusals.items():
            if applies:
                raise Invalid(f"this machine, the cluster `{LOCAL}`, {cause}")
        first_line = os.fsdecode(submission.script.partition(b"\n")[0])
        interpreter = first_line[2:].strip().split(None, 1) if first_line[:2] == "#!" else []
        return [*(interpreter or ["/bin/sh"]), submission.script_name]

    def enqueue(self, submission: Submission, task_variable: str | None) -> str:
        spec = Spec(
            token=submission.token,
            name=submission.options.name or submission.script_name,
            options=submission.options,
            interpreter=self.describe(submission)[:-1],
            directory=submission.directory,
            task_variables=["QHERD_TASK_ID", *filter(None, [task_variable])],
            after=submission.after,
            after_any=submission.after_any,
            submitted_at=now(),
            share=submission.share or Share(SchedulingClass(name=""), self._user),
        )
        self._last_id += 1
        files = JobFiles(self._root / str(self._last_id))
        environment = (submission.inherited or {}) | {"PWD": spec.directory} | submission.env
        files.create(spec, submission.script, environment)
        self._live[files.id] = LiveJob(files, spec, self._user)
        return files.id

    def find(self, tokens: Sequence[str]) -> dict[str, str]:
        ids = {files.spec().token: files.id for files in self._all_files()}
        return {token: ids[token] for token in tokens if token in ids}

    def observe(self) -> Observation:
        """Only what is active; `outcomes` has the rest."""
        jobs = []
        for job in self._live.values():
            jobs += [job.rows.running(t, at, t in job.cancelling) for t, at in job.running.items()]
            if job.pending:
                jobs.append(job.rows.of(job.pending, JobState.PENDING, job.reason))
            if job.held:
                jobs.append(job.rows.of(job.held, JobState.HELD, "Held"))
        used = NOTHING
        for job in self._live.values():
            used = used.plus(self._size(job.spec), len(job.running)) if job.running else used
        offline = self._offline_reason()
        node = Node(
            cluster=LOCAL,
            name=HOST,
            status=NodeStatus.UP,
            native_state="offline" if offline else "busy" if used.jobs else "idle",
            reason=offline,
            schedulable=not offline,
            queues=(LOCAL,),
            cpus=self._cpus,
            used_cpus=int(used.cpus),
            memory=int(self._memory),
            used_memory=int(used.memory),
        )
        queue = Queue(cluster=LOCAL, name=LOCAL, up=True, default=True, max_nodes=1)
        return Observation(jobs=jobs, queues=[queue], nodes=[node])

    def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        wanted: dict[str, set[int]] = {}
        for job in jobs:
            wanted.setdefault(job.parent or job.id, set()).update(task_set(job.array_tasks))
        return [row for job_id, tasks in wanted.items() for row in self._ended(job_id, tasks)]

    def act(self, action: Action, ids: Sequence[str]) -> dict[str, str]:
        complaints = {}
        for named in ids:
            job_id, _, chosen = named.partition("_")
            if not (job := self._live.get(job_id)):
                complaints[named] = "it has already ended"
                continue
            tasks = task_set(chosen.strip("[]")) or job.spec.all_tasks
            pending, held = job.pending, job.held
            try:
                if action is Action.CANCEL:
                    job.leave_waiting(pending - tasks, held - tasks)
                    for task in tasks.intersection(job.running):
                        job.stop(task, requeue=False)
                elif action is Action.HOLD:
                    job.leave_waiting(pending - tasks, held | (pending & tasks))
                else:
                    job.leave_waiting(pending | (held & tasks), held - tasks)
            except OSError as error:
                complaints[named] = f"it cannot be recorded: {error}"
        self.schedule()
        return complaints

    def set_offline(self, reason: str | None) -> None:
        self._offline_file.write_text(reason or "")
        self.schedule()

    def sweep(self) -> None:
        """The newest job always stays, so that no id is used twice."""
        horizon = time.time() - KEPT_DAYS * 86_400
        over = [files.path for files in self._all_files()[:-1] if files.is_over]
        for path in (*over, *self._root.glob(".*")):
            if path.stat().st_mtime < horizon:
                shutil.rmtree(path, ignore_errors=True)

    def _all_files(self) -> list[JobFiles]:
        paths = [path for path in self._root.iterdir() if re.fullmatch(r"\d+", path.name)]
        return [JobFiles(path) for path in sorted(paths, key=lambda path: int(path.name))]

    def _offline_reason(self) -> str | None:
        return self._offline_file.read_text() or None if self._offline_file.exists() else None

    def _ended(self, job_id: str, tasks: set[int]) -> list[Job]:
        """With no tasks named, all of them."""
        files = JobFiles(self._root / job_id)
        if not (job_id.isdecimal() and files.path.exists()):
            return []
        spec = files.spec()
        rows, tasks = Rows(files, spec, self._user), tasks or spec.all_tasks
        withdrawn = tasks & task_set(spec.withdrawn)
        endings = {task: files.ending(task) for task in tasks - withdrawn}
        ended = [rows.ended(task, ending) for task, ending in endings.items() if ending]
        if withdrawn:
            ended.append(rows.of(withdrawn, JobState.CANCELLED, spec.withdrawn_reason))
        return ended

    def _shares_of(self, options: Options) -> int:
        return -(-(options.memory or 1) // self._quantum)

    def _size(self, spec: Spec) -> Size:
        """A job that no longer fits, since the settings shrank, takes all that there is."""
        shares = min(self._shares_of(spec.options), self._shares)
        return Size(1, min(spec.cpus, self._cpus), shares * self._quantum)

    def schedule(self) -> None:
        if self._notify is None:
            return
        try:
            self._schedule()
        except OSError:
            # The disk is full, and nothing else may come to wake the engine once it is not.
            if self._retry:
                self._retry.cancel()
            self._retry = asyncio.get_running_loop().call_later(1, self.schedule)
        self._notify()

    def _schedule(self) -> None:
        offline = "Offline" if self._offline_reason() else None
        claims = []
        for job in list(self._live.values()):
            job.reason = (self._impediment(job) or offline) if job.pending else None
            if job.pending or job.running or job.held:
                claims.append(job.claim(self._size(job.spec)))
            else:
                job.files.mark_over()
                del self._live[job.files.id]
        allotment = plan(claims, Size(cpus=self._cpus, memory=self._shares * self._quantum))
        for job_id in allotment.starts:
            self._launch(self._live[job_id], min(self._live[job_id].pending))
        for job_id, task in allotment.preemptions:
            self._live[job_id].stop(task, requeue=True)
        for job_id, job in self._live.items():
            job.reason = job.reason or (
                "ArrayLimit" if job.room <= 0 else allotment.why_waiting(job_id)
            )

    def _impediment(self, job: LiveJob) -> str | None:
        spec = job.spec
        if any(other in self._live for other in spec.after + spec.after_any):
            return "Dependency"
        if spec.after and not job.has_begun:
            for other in spec.after:
                if {row.state for row in self._ended(other, set())} != {JobState.COMPLETED}:
                    why = f"job {other}, which it depends on, did not complete"
                    job.leave_waiting(set(), set(), why)
                    return "Dependency"
        return None

    def _launch(self, job: LiveJob, task: int) -> None:
        job.pending.remove(task)
        job.has_begun = True
        job.running[task] = time.time()
        runner = None
        # A failure shows as a runner that is not there, which ends the task as lost.
        with contextlib.suppress(OSError):
            runner = job.files.launch(task, job.spec)
        self._watch(job, task, runner, is_adopted=False)

    def _watch(
        self,
        job: LiveJob,
        task: int,
        runner: "subprocess.Popen[bytes] | None",
        is_adopted: bool = True,
    ) -> None:
        loop = asyncio.get_running_loop()

        def wait() -> None:
            with contextlib.suppress(OSError):
                job.files.wait(task)
            if runner:
                runner.wait()
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self._finish, job, task, is_adopted)

        threading.Thread(target=wait, daemon=True).start()

    def _finish(self, job: LiveJob, task: int, is_adopted: bool) -> None:
        if self._notify is None:
            return
        del job.running[task]
        if job.files.was_preempted(task):
            job.requeue(task)
        elif job.files.ending(task) is None:
            notes = job.files.start_of(task)
            if notes or not is_adopted or task in job.cancelling:
                job.files.give_up(task, notes)
            else:
                # The last server was killed before the runner had its order.
                job.pending.add(task)
        self.schedule()
