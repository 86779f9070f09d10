"""Which notices a rule is about."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from qherd.config.alerts import AlertRule
from qherd.model.alert import JOB_TOPICS, Notice, Topic


def wants(rule: AlertRule, notice: Notice, account: str | None) -> bool:
    """`account` is qherd's on the notice's cluster."""
    is_an_end = notice.event is Topic.JOB_FAILED and Topic.JOB_ENDED in rule.events
    return (is_an_end or notice.event in rule.events) and concerns(rule, notice, account)


def concerns(rule: AlertRule, notice: Notice, account: str | None) -> bool:
    """Whether it passes those of the rule's filters that bear on it."""

    def passes(key: str, *values: str | None) -> bool:
        return key not in rule.filters or _matches(rule.filters[key], values)

    if not covers(rule, notice.cluster):
        return False
    if notice.event in (Topic.QUEUE_DOWN, Topic.NODE_DOWN):
        return passes("queues", *notice.queues)
    if notice.event is Topic.ALIEN_FOUND:
        return passes("users", notice.user)
    if notice.event not in JOB_TOPICS:
        return True
    # Work and its job are the same news, so a rule hears of only one of them.
    if "owners" in rule.filters:
        is_theirs = notice.owner is not None and passes("owners", notice.owner)
    elif notice.owner and notice.job:
        is_theirs = False
    else:
        is_theirs = "users" in rule.filters or notice.user == account
    return (
        is_theirs
        and passes("users", notice.user)
        and passes("names", notice.name)
        and passes("queues", *notice.queues)
    )


def covers(rule: AlertRule, cluster: str | None) -> bool:
    return "clusters" not in rule.filters or cluster in rule.filters["clusters"]


def needs_everyone(rule: AlertRule, cluster: str, account: str | None) -> bool:
    """Queues and nodes come with every routine poll; only other users' jobs do not."""
    if "owners" in rule.filters or JOB_TOPICS.isdisjoint(rule.events):
        return False
    return covers(rule, cluster) and any(user != account for user in rule.filters.get("users", ()))


def _matches(patterns: tuple[str, ...], values: Iterable[str | None]) -> bool:
    return any(_compiled(patterns).match(value or "") for value in values or [""])


@lru_cache(maxsize=4096)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Only `*` and `?` are special, since names often have brackets."""
    return re.compile("|".join(fnmatch.translate(p.replace("[", "[[]")) for p in patterns))
