"""When notices become a message, and when that is tried again."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from qherd.config.alerts import AlertRule
from qherd.model.alert import Digest, Notice, Outbox, Topic

MOST_NOTICES = 1000
"""Of each event, in one message."""
_URGENT = (Topic.CLUSTER_DOWN, Topic.NEEDS_LOGIN, Topic.SOURCE_PAUSED)
_SHORTEST_WINDOW = 5.0
_LONGEST_GROWN_WINDOW = 120.0
_POLLS_A_WINDOW = 1.5
_FIRST_RETRY = 2.0
_LONGEST_RETRY = 600.0


def gathered(
    outbox: Outbox,
    rule: AlertRule,
    notices: Sequence[Notice],
    poll_gaps: Mapping[str | None, float],
    new_id: str,
    now: datetime,
) -> Outbox:
    """A message waits until no news has come for a window, which spans the next poll.

    The window doubles while messages keep following one another, to gather a slower trickle too.
    """
    if outbox.gathering is None:
        is_close = outbox.sealed_at and now - outbox.sealed_at < timedelta(seconds=rule.max_wait)
        outbox = replace(outbox, streak=outbox.streak + 1 if is_close else 0)
    digest = outbox.gathering or Digest(id=new_id, rule=rule.name, at=now)
    counts, kept = Counter(digest.counts), list(digest.notices)
    for notice in notices:
        counts[notice.event] += 1
        if counts[notice.event] <= MOST_NOTICES:
            kept.append(notice)
    grown = min(_SHORTEST_WINDOW * 2 ** min(outbox.streak, 10), _LONGEST_GROWN_WINDOW)
    polls = _POLLS_A_WINDOW * max(poll_gaps.get(notice.cluster, 0) for notice in notices)
    quiet_at = now + timedelta(seconds=rule.window or max(grown, polls))
    deadline = outbox.deadline or now + timedelta(seconds=rule.max_wait)
    if any(notice.event in _URGENT for notice in notices):
        deadline = min(deadline, now + timedelta(seconds=rule.window or grown))
    return replace(
        outbox,
        gathering=replace(digest, counts=dict(counts), notices=tuple(kept)),
        quiet_at=max(quiet_at, outbox.quiet_at or now),
        deadline=deadline,
        delivery=replace(outbox.delivery, backlog=outbox.delivery.backlog + len(notices)),
    )


def due_at(outbox: Outbox) -> datetime | None:
    """When there is next something to seal or send."""
    if outbox.sealed:
        return outbox.delivery.retry_at or outbox.sealed.at
    return min(filter(None, (outbox.quiet_at, outbox.deadline)), default=None)


def sealed(outbox: Outbox, now: datetime) -> Outbox:
    return replace(
        outbox, sealed=outbox.gathering, sealed_at=now, gathering=None, quiet_at=None, deadline=None
    )


def hurried(outbox: Outbox) -> Outbox:
    """For when the target may have been mended."""
    return replace(outbox, delivery=replace(outbox.delivery, retry_at=None))


def attempted(outbox: Outbox, rule: AlertRule, error: str | None, now: datetime) -> Outbox:
    assert outbox.sealed
    was, size = outbox.delivery, outbox.sealed.size
    delivery = replace(was, error=error, retry_at=None, failures=was.failures + bool(error))
    since = outbox.failing_since or now
    limit = since + timedelta(seconds=rule.retry_for)
    if error is None:
        delivery = replace(delivery, delivered=was.delivered + 1, delivered_at=now)
    elif now >= limit:
        delivery = replace(delivery, abandoned=was.abandoned + size, abandoned_at=now)
    else:
        pause = min(_FIRST_RETRY * 2 ** min(outbox.attempts, 20), _LONGEST_RETRY)
        delivery = replace(delivery, retry_at=min(now + timedelta(seconds=pause), limit))
        return replace(outbox, delivery=delivery, attempts=outbox.attempts + 1, failing_since=since)
    delivery = replace(delivery, backlog=was.backlog - size)
    return replace(outbox, delivery=delivery, sealed=None, attempts=0, failing_since=None)
