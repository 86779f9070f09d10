"""Turns events into notices: one for a whole array, and one for a whole outage."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from qherd.cache.snapshot import Snapshot
from qherd.config.alerts import AlertRule
from qherd.control.journal import Entry
from qherd.model.alert import JOB_TOPICS, Bookmark, Notice, Topic
from qherd.model.cluster import Cluster
from qherd.model.event import Event
from qherd.model.job import ACTIVE, Job, count_states, deciding_part
from qherd.model.work import Work
from qherd.planning.alerts.matching import concerns, wants
from qherd.store.reader import Reader

_FAILURES = frozenset({"failed", "timeout", "gone", "refused", "unsettled"})
_OUTAGES = {
    "cluster.stale": Topic.CLUSTER_DOWN,
    "cluster.unreachable": Topic.CLUSTER_DOWN,
    "cluster.needs_login": Topic.NEEDS_LOGIN,
}
_KINDS = {
    *_OUTAGES,
    *"cluster.ok cluster.removed job.started job.ended work.ended work.unsettled".split(),
    *"queue.down node.down alien.found source.paused".split(),
}
LONGEST_TEXT = 500
_decode = Decoder(Event).decode


class Present(Struct, frozen=True):
    """The server's state just after event `seq`."""

    seq: int
    at: datetime
    snapshots: Mapping[str, Snapshot]
    work: Sequence[Work]


class Reading:
    """One step through the log. It blocks, and changes nothing outside itself."""

    def __init__(
        self, bookmark: Bookmark, rules: Collection[AlertRule], present: Present, reader: Reader
    ) -> None:
        self._bookmark, self._present, self._reader = bookmark, present, reader
        self._rules = rules
        self._job_rules = [rule for rule in rules if not JOB_TOPICS.isdisjoint(rule.events)]
        self._follows_starts = any(Topic.JOB_STARTED in rule.events for rule in rules)
        self._told = dict(bookmark.told)
        self._unfinished: set[str] = set()
        self._snapshots = dict(present.snapshots)

    def read(
        self, entries: Sequence[Entry]
    ) -> tuple[Bookmark, dict[str, list[tuple[int, Notice]]]]:
        """The next bookmark, and each rule's notices with their events' numbers."""
        seq = entries[-1][0] if entries else self._bookmark.seq
        found = [
            (number, notice)
            for number, kind, _, body in entries
            if kind in _KINDS
            for notice in self._of_event(_decode(body))
        ]
        if self._follows_starts:
            # No event marks the start of work. What ran before a rule asked for starts is no news.
            starts = [n for w in self._present.work for n in self._start(w, self._present.at)]
            if self._bookmark.follows_starts:
                found += [(self._present.seq + 1, notice) for notice in starts]
        told = {key: last for key, last in self._told.items() if last is None or last > seq}
        return Bookmark(seq=seq, told=told, follows_starts=self._follows_starts), {
            rule.name: [(n, it) for n, it in found if wants(rule, it, self._account(it.cluster))]
            for rule in self._rules
        }

    def _of_event(self, event: Event) -> Iterable[Notice]:
        if event.job:
            return self._of_job(event, event.job)
        if event.work:
            return self._of_work(event, event.work)
        if event.kind in ("cluster.ok", "cluster.removed"):
            over = tuple(f"{topic} {event.cluster}:" for topic in _OUTAGES.values())
            if event.kind == "cluster.removed":
                over += (f"{Topic.JOB_STARTED} {event.cluster}:",)
            self._told = {k: last for k, last in self._told.items() if not k.startswith(over)}
            return []
        topic = _OUTAGES.get(event.kind) or Topic(event.kind)
        if event.kind in _OUTAGES and not self._is_news(f"{topic} {event.cluster}:"):
            return []
        notice = Notice(event=topic, at=event.at, cluster=event.cluster, subject=event.subject)
        if alien := event.alien:
            detail = f"process {alien.pid}"
            return [replace(notice, name=_cut(alien.command), user=alien.user, detail=detail)]
        if record := event.node or event.queue:
            queues = event.node.queues if event.node else (event.subject,)
            silence = event.node and event.node.probe_error
            cause = _cut(record.reason or silence or record.native_state)
            return [replace(notice, queues=queues, detail=cause)]
        return [replace(notice, detail=_cut(event.error or event.detail))]

    def _of_job(self, event: Event, job: Job) -> Iterator[Notice]:
        is_start = event.kind == "job.started"
        notice = _job_notice(job, event.at, is_start)
        if not job.parent:
            yield notice
            return
        started, ended = (f"{t} {notice.subject}" for t in (Topic.JOB_STARTED, Topic.JOB_ENDED))
        account = self._account(job.cluster)
        is_followed = any(concerns(rule, notice, account) for rule in self._job_rules)
        if is_start:
            if is_followed and self._is_news(started):
                yield notice
            return
        is_awaited = (is_followed or started in self._told) and ended not in self._told
        if is_awaited and (parts := self._whole(job, job.parent, account)):
            # Events up to the present may yet name this array.
            self._told[started] = self._told[ended] = self._present.seq
            states = count_states(parts)
            whole = _job_notice(deciding_part(parts), event.at, is_start=False)
            yield replace(whole, event=_end_topic(states), tasks=states)

    def _whole(self, part: Job, parent: str, account: str | None) -> list[Job]:
        """Every part of its array, if all have ended."""
        if (ref := f"{part.cluster}:{parent}") in self._unfinished:
            return []
        listed = [p for p in self._snapshot(part.cluster).parts(parent) if p.user == part.user]
        if any(p.state in ACTIVE for p in listed):
            self._unfinished.add(ref)
            return []
        if listed and part.user == account:
            return listed
        # Other users' tasks are not kept in the snapshot once the scheduler drops them.
        stored = self._reader.ended_parts(part.cluster, parent)
        alike = [p for p in stored if (p.parent, p.user, p.name) == (parent, part.user, part.name)]
        return list({p.id: p for p in (*alike, part, *listed)}.values())

    def _of_work(self, event: Event, work: Work) -> Iterator[Notice]:
        if self._bookmark.follows_starts:
            yield from self._start(work, event.at)
        if work.ended_at:
            self._told.pop(f"{Topic.JOB_STARTED} {work.id}", None)
        topic = _end_topic([work.state, *work.states])
        if topic is Topic.JOB_FAILED or _is_asked_for(work):
            yield replace(
                self._work_notice(work, topic, event.at),
                state=work.state.value,
                exit_code=work.exit_code,
                tasks=work.states if sum(work.states.values()) > 1 else {},
                detail=_cut(work.reason),
            )

    def _start(self, work: Work, at: datetime) -> Iterator[Notice]:
        key = f"{Topic.JOB_STARTED} {work.id}"
        if work.started_at and _is_asked_for(work) and self._is_news(key):
            yield self._work_notice(work, Topic.JOB_STARTED, at)

    def _work_notice(self, work: Work, topic: Topic, at: datetime) -> Notice:
        return Notice(
            event=topic,
            at=at,
            cluster=work.cluster,
            subject=work.id,
            name=_cut(work.name),
            user=self._account(work.cluster),
            owner=work.owner,
            job=work.job,
            queues=_queues(work.queue),
        )

    def _is_news(self, key: str) -> bool:
        is_news = key not in self._told
        self._told.setdefault(key, None)
        return is_news

    def _account(self, cluster: str | None) -> str | None:
        return self._snapshot(cluster).cluster.user if cluster else None

    def _snapshot(self, name: str) -> Snapshot:
        """The store speaks for a cluster that has been removed, or is yet to be found again."""
        if name not in self._snapshots:
            [cluster] = self._reader.records(name, Cluster) or [Cluster(name=name)]
            jobs = {job.id: job for job in self._reader.records(name, Job)}
            self._snapshots[name] = Snapshot(cluster, jobs)
        return self._snapshots[name]


def _job_notice(job: Job, at: datetime, is_start: bool) -> Notice:
    notice = Notice(
        event=Topic.JOB_STARTED if is_start else _end_topic([job.state]),
        at=at,
        cluster=job.cluster,
        subject=f"{job.cluster}:{job.parent or job.id}",
        name=_cut(job.name),
        user=job.user,
        job=job.parent or job.id,
        queues=_queues(job.queue),
    )
    if is_start:
        return notice
    return replace(notice, state=job.state.value, exit_code=job.exit_code, detail=_cut(job.reason))


def _is_asked_for(work: Work) -> bool:
    """What qherd starts and ends of its own accord is news only if it fails."""
    return work.role not in ("instance", "worker", "pool", "node")


def _end_topic(states: Iterable[str]) -> Topic:
    return Topic.JOB_ENDED if _FAILURES.isdisjoint(states) else Topic.JOB_FAILED


def _queues(names: str | None) -> tuple[str, ...]:
    return tuple(names.split(",")) if names else ()


def _cut(text: str | None) -> str | None:
    return text and text[:LONGEST_TEXT]
