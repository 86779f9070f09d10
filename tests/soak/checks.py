"""Judging the evidence. Each check yields what it finds wrong."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median

from qherd.model.event import Event, State
from tests.soak.rig import INTERVAL, MOST_NODES
from tests.soak.users import MOST_INSTANCES, SERVICE, SERVICE_TIME

_UNSAVED = 20
_ONCE = ("work.created", "work.ended")
_STATES = {"NODE_FAIL": "failed"}
SLACK = {"memory": 4 << 20, "descriptors": 12, "children": 4, "database": 512 << 10}
"""How far each level may rise, besides a tenth of itself."""
_CEILINGS = {"memory": 250 << 20, "descriptors": 200, "children": 30, "database": 16 << 20}


def events_of(found):
    """Each event once, in order, with the true time at which anyone first had it."""
    received = sorted((m for stream in found.streams for m in stream), key=lambda m: -m[0])
    first = {item.seq: (at, item) for at, item, _ in received if isinstance(item, Event)}
    return [first[seq] for seq in sorted(first)]


def accepted_jobs(found):
    """The ids that sbatch gave out, for each job name."""
    ids = defaultdict(list)
    for call in found.calls:
        if call.verb == "accepted":
            name, job_id = _receipt(call)
            ids[name].append(job_id)
    return ids


def _key(name):
    return name.split()[0]


def _whole(job_id):
    return job_id.partition("_")[0]


def _forgettable(found):
    """The name and id of each job that slurmctld may not have saved before it was killed."""
    return {
        _receipt(call)
        for call in found.calls
        if call.verb == "accepted" and any(-5 < at - call.at < _UNSAVED for at in found.crashes)
    }


def _receipt(call):
    job_id, name = re.match(r"Submitted batch job (\d+) .*--job-name=(\w+)", call.words).groups()
    return name, job_id


def _records(found):
    records = defaultdict(list)
    for record in found.completions:
        records[_key(record.name)].append(record)
    return records


def _state(record):
    return _STATES.get(record.state, record.state.lower())


def _while_blind(found, topic):
    """The events of this kind that came between a failed poll and the next whole one."""
    is_blind, last = False, 0
    for _, event in events_of(found):
        is_blind, last = is_blind and event.seq == last + 1, event.seq
        if event.cluster == "lab" and event.kind.startswith("cluster."):
            is_blind = event.kind != "cluster.ok"
        elif is_blind and event.cluster == "lab" and event.kind.startswith(topic):
            yield event


def never_guesses(found):
    records, orders = _records(found), {_key(order.name): order for order in found.orders}
    forgettable = _forgettable(found)
    for at, event in events_of(found):
        subject = event.job or event.work
        if event.kind not in ("job.ended", "work.ended") or not (event.job or subject.job):
            continue
        key, job_id = _key(subject.name), subject.id if event.job else subject.job
        said = f"{event.kind} says that {key}, {subject.cluster}:{job_id}, is {subject.state}"
        if subject.cluster == "local":
            code = orders[key].exit_code if key in orders else 0
            if (subject.state, subject.exit_code) != ("failed" if code else "completed", code):
                yield f"{said} ({subject.reason}), but it exits with {code}"
            continue
        own = [r for r in records[key] if job_id in (r.id, _whole(r.id))]
        if "[" in job_id:
            own = records[key]
        if subject.name == "allocation":
            # The accounting's name for a job whose first record was lost with the controller.
            own = [r for r in found.completions if r.id == job_id]
        is_borne_out = any(
            _state(record) == subject.state
            and record.ended_at <= at + 1
            and (record.state != "FAILED" or subject.exit_code in (record.exit_code, None))
            for record in own
        )
        is_unknowable = subject.state == "gone" or (subject.state == "cancelled" and not own)
        if not (is_borne_out or (is_unknowable and (key, _whole(job_id)) in forgettable)):
            yield f"{said} at {at:.0f}, but Slurm has {own}"
    for event in _while_blind(found, "job."):
        yield f"{event.kind} of {event.subject} came of no whole poll"


def at_most_once(found):
    records, accepted = _records(found), accepted_jobs(found)
    tokens = Counter(c.words.split("/")[-2] for c in found.calls if c.verb == "accepted")
    yield from (f"the token {token} made {n} jobs" for token, n in tokens.items() if n > 1)
    abandoned = set(map(_key, found.abandoned))
    for order in found.orders:
        key = _key(order.name)
        jobs = {_whole(record.id) for record in records[key]}
        count = found.runs[key] if order.cluster == "local" else max(len(jobs), len(accepted[key]))
        if count > 1:
            yield f"{key}, {order.work}, made {count} jobs"
        elif not (count or order.is_doomed or key in abandoned):
            yield f"{key}, {order.work}, was lost"
    sent = Counter(
        re.search(r"--job-name=(\w+)", c.words)[1] for c in found.calls if c.verb == "sbatch"
    )
    for key in abandoned:
        if sent[key] == len(accepted[key]):
            yield f"{key} was left to a person, though sbatch gave no unclear answer"


def good_guest(found):
    breaks = sum(found.faults[fault] for fault in ("cut_sshd", "swap_host_key", "kill_server"))
    if found.logins > 1 + breaks:
        yield f"{found.logins} logins, for {breaks} broken connections"
    # For an instant, ssh is two processes as it forks.
    if any(min(a.connections, b.connections) > 1 for a, b in pairwise(found.levels)):
        yield "there were two connections at once"
    polls = [call.at for call in found.calls if call.verb == "squeue"]
    # Routine polls, one a second after acting, and a few around each cancellation and node.
    allowed = found.seconds * (1 / INTERVAL + 1)
    allowed += 6 * found.counts["cancellations"] + 2 * len(found.power)
    if len(polls) > allowed:
        yield f"{len(polls)} calls of squeue, where {allowed:.0f} would do"
    began, ended, reads = found.calm
    calm = sum(began <= at <= ended for at in polls)
    if calm > (ended - began) / INTERVAL + 3:
        yield f"{calm} calls of squeue for {reads} reads in {ended - began:.0f} calm seconds"


def durable_events(found):
    agreed = {event.seq: event for _, event in events_of(found)}
    for number, stream in enumerate(found.streams):
        position = None
        for _, item, is_pruned in stream:
            if isinstance(item, State):
                if position is not None and not is_pruned:
                    yield f"subscriber {number} had to start again after {position}"
            elif position is None or item.seq != position + 1:
                yield f"subscriber {number} got {item.seq} after {position}"
            elif item != agreed[item.seq]:
                yield f"subscribers differ about event {item.seq}"
            position = item.seq
        if (position or 0) < found.last_seq:
            yield f"subscriber {number} stops at {position} of {found.last_seq}"
    kinds = Counter((e.kind, e.subject) for e in agreed.values() if e.work)
    yield from (
        f"{kind} of {work} came {n} times"
        for (kind, work), n in kinds.items()
        if n > 1 and kind in _ONCE
    )
    missing = [
        f"{kind} of {order.work}"
        for order in found.orders
        for kind in _ONCE
        if not kinds[kind, order.work]
    ]
    ended = _forgettable(found) | {
        (_key(e.job.name), e.job.parent or e.job.id)
        for e in agreed.values()
        if e.kind == "job.ended"
    }
    missing += [str(r) for r in found.completions if (_key(r.name), _whole(r.id)) not in ended]
    if len(missing) > pruned_unseen(found):
        yield from (f"no event tells of {what}" for what in missing)


def pruned_unseen(found):
    """How many events a step of the clock expired while every subscriber was away."""
    seqs = [event.seq for _, event in events_of(found)]
    return seqs[-1] - seqs[0] + 1 - len(seqs)


def bounded_automation(found):
    if (most := max(level.nodes for level in found.levels)) > MOST_NODES:
        yield f"{most} nodes were up at once"
    events = events_of(found)
    decisions = [e.detail.partition(": ") for _, e in events if e.kind == "source.decided"]
    yield from (f"no reason is given to {moves}" for moves, _, why in decisions if not why)
    decided = Counter(
        node for moves, _, _ in decisions if moves.startswith("start") for node in moves.split()[1:]
    )
    started = Counter(call.words for call in found.power if call.verb == "start")
    if not started or (started - decided).total() > MOST_NODES * pruned_unseen(found):
        yield f"it decided to start {dict(decided)}, and started {dict(started)}"
    if strangers := {call.words for call in found.power} - decided.keys():
        yield f"it touched {strangers}, which it had not chosen"
    for event in _while_blind(found, "source.decided"):
        yield f"on stale data it decided to {event.detail}"
    lost = [e.detail for _, e in events if e.kind == "source.node_lost"]
    # A server that is killed between deciding and starting waits for the node, and gives it up.
    if len(lost) > MOST_NODES * found.faults["kill_server"]:
        yield f"nodes were given up: {lost}"
    cancellations = [call for call in found.calls if call.verb == "scancel"]
    doomed = {_key(order.name) for order in found.orders if order.is_doomed} | {SERVICE}
    for record in found.completions:
        # After a crash, Slurm itself may cancel a job that it had forgotten starting.
        is_by_qherd = any(
            _whole(record.id) in map(_whole, call.words.split()) and call.at < record.ended_at + 1
            for call in cancellations
        )
        if record.state == "CANCELLED" and is_by_qherd and _key(record.name) not in doomed:
            yield f"nobody asked to cancel {record}"
    for thing, (before, after) in found.bystanders.items():
        if before != after:
            yield f"{thing} went from {before!r} to {after!r}"
    # An instance is replaced when two thirds of its time are up, or when Slurm forgets it.
    rounds = found.seconds / (SERVICE_TIME / 2) + 1 + found.faults["crash_slurmctld"]
    allowed = MOST_INSTANCES * rounds + (MOST_INSTANCES - 1) * found.counts["rescalings"]
    if (launched := len(accepted_jobs(found)[SERVICE])) > allowed:
        yield f"the service had {launched} instances, where {allowed:.0f} would do"


def safe_by_default(found):
    if found.logins_at_impostor:
        yield "it logged in to a host with another key"
    if found.unauthenticated.keys() != {401}:
        yield f"a wrong token got {dict(found.unauthenticated)}"
    yield from (f"a secret is in, or a job's name made, {path}" for path in found.leaks)
    records = _records(found)
    for order in found.orders:
        for record in records[_key(order.name)]:
            if record.name != order.name:
                yield f"the name {order.name!r} became {record.name!r}"


def _last_life(found):
    return [level for level in found.levels if level.pid == found.levels[-1].pid]


def early_and_late(found):
    """Each level in the second and in the last quarter of the last server's life.

    Descriptors and children come and go with the load, so it is their floor that must not rise.
    """
    life = _last_life(found)
    quarter = max(len(life) // 4, 1)
    spans = life[quarter : 2 * quarter] or life, life[-quarter:]
    typical = {"memory": median, "descriptors": min, "children": min, "database": median}
    return {
        name: [of(getattr(level, name) for level in span) for span in spans]
        for name, of in typical.items()
    }


def levels_off(found):
    """A server that has lived less than two minutes is still warming up, and shows no trend."""
    for name, ceiling in _CEILINGS.items():
        if (peak := max(getattr(level, name) for level in found.levels)) > ceiling:
            yield f"{name} reached {peak}"
    life = _last_life(found)
    if life[-1].at - life[0].at < 120:
        return
    for name, (early, late) in early_and_late(found).items():
        if late > 1.1 * early + SLACK[name]:
            yield f"{name} rose from {early:.0f} to {late:.0f}"


def recovers(found):
    yield from found.troubles
    if tracebacks := re.findall(r"(?ms)^Traceback.*?^\w[^\n]*", found.log):
        yield f"{len(tracebacks)} tracebacks in the log, the first being\n{tracebacks[0]}"


CHECKS = (
    never_guesses,
    at_most_once,
    good_guest,
    durable_events,
    bounded_automation,
    safe_by_default,
    levels_off,
    recovers,
)
