"""The `[alerts.NAME]` tables. No error here quotes a URL or a secret."""

import base64
import logging
import os
import re
from collections import Counter
from collections.abc import Set
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from qherd.config.values import Duration, Text, convert
from qherd.model.alert import JOB_TOPICS, Topic
from qherd.model.errors import Invalid

if TYPE_CHECKING:
    from apprise import NotifyBase

WEBHOOK = "webhook"
FILTERS = ("clusters", "queues", "users", "owners", "names")
LONGEST_SECRET = 16 << 10
MOST_TARGETS = 100
_SHORTEST_KEY = 24
_NARROWS = {
    "queues": JOB_TOPICS | {Topic.QUEUE_DOWN, Topic.NODE_DOWN},
    "users": JOB_TOPICS | {Topic.ALIEN_FOUND},
    "owners": JOB_TOPICS,
    "names": JOB_TOPICS,
}

# These libraries log the URLs that they are given.
for _library in ("apprise", "httpx", "httpcore", "urllib3"):
    logging.getLogger(_library).propagate = False
    logging.getLogger(_library).addHandler(logging.NullHandler())


class _Elsewhere(Struct, frozen=True, forbid_unknown_fields=True):
    file: Text | None = None
    env: Text | None = None


_Given = Text | _Elsewhere
_Words = Text | Annotated[tuple[Text, ...], Meta(min_length=1)]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    events: _Words
    notify: _Given | Annotated[tuple[_Given, ...], Meta(max_length=MOST_TARGETS)] = ()
    webhook: _Given | None = None
    secret: _Given | None = None
    clusters: _Words = ()
    queues: _Words = ()
    users: _Words = ()
    owners: _Words = ()
    names: _Words = ()
    window: Duration | None = None
    max_wait: Duration = Duration(600)
    timeout: Duration = Duration(30)
    retry_for: Duration = Duration(86_400)


class Secret(Struct, frozen=True):
    """It is read at each use, so that a file can be changed under a running server."""

    key: str
    given: _Given

    def __repr__(self) -> str:
        return f"Secret({self.key})"

    def read(self) -> str:
        text = self.given if isinstance(self.given, str) else self._fetch(self.given)
        if not (text := text.strip()) or len(text) > LONGEST_SECRET or not text.isprintable():
            raise Invalid(f"{self.key}: it must be one line, of at most {LONGEST_SECRET >> 10} KB")
        return text

    def _fetch(self, place: _Elsewhere) -> str:
        if place.env and not place.file:
            if place.env not in os.environ:
                raise Invalid(f"{self.key}.env: the server's environment has no such variable")
            return os.environ[place.env]
        if place.env or not place.file:
            raise Invalid(f"{self.key}: give either `file` or `env`")
        try:
            path = Path(place.file).expanduser()
            # Opening a pipe would stall the server.
            if not path.is_file():
                raise Invalid(f"{self.key}.file: there is no such file")
            with path.open(encoding="utf-8-sig") as file:
                return file.read(2 * LONGEST_SECRET)
        except (OSError, RuntimeError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", "it is not the path of a UTF-8 text file")
            raise Invalid(f"{self.key}.file: cannot read it: {cause}") from None


class Target(Struct, frozen=True):
    url: Secret
    secret: Secret | None = None
    """Only a webhook has one."""


class AlertRule(Struct, frozen=True, kw_only=True):
    name: str
    events: tuple[Topic, ...]
    filters: dict[str, tuple[str, ...]]
    targets: dict[str, Target]
    window: float | None
    max_wait: float
    timeout: float
    retry_for: float


def alert_rule(name: str, table: Any, clusters: Set[str]) -> AlertRule:
    where = f"alerts.{name}"
    given = convert(table, _Table, where)
    events = tuple(dict.fromkeys(_topic(word, where) for word in _several(given.events)))
    filters = {key: words for key in FILTERS if (words := _several(getattr(given, key)))}
    for cluster in filters.get("clusters", ()):
        if cluster not in clusters:
            raise Invalid(f"{where}.clusters: there is no cluster {_quoted(cluster)}")
    for key, topics in _NARROWS.items():
        if key in filters and topics.isdisjoint(events):
            raise Invalid(f"{where}.{key}: it has no bearing on {', '.join(events)}")
    if given.window and given.window > given.max_wait and "max_wait" in table:
        raise Invalid(f"{where}.window: it cannot be longer than max_wait")
    return AlertRule(
        name=name,
        events=events,
        filters=filters,
        targets=_targets(given, where),
        window=given.window,
        max_wait=max(given.max_wait, given.window or 0),
        timeout=given.timeout,
        retry_for=given.retry_for,
    )


def apprise_service(url: Secret) -> "NotifyBase":
    from apprise import Apprise, AppriseAsset

    # With a time limit of its own, apprise would send from one pool, which dead targets can fill.
    asset = AppriseAsset(
        app_id="qherd",
        app_desc="qherd",
        async_mode=False,
        http_redirects=False,
        service_timeout=0,
    )
    text = url.read()
    try:
        service = Apprise.instantiate(text, asset=asset)
    except Exception:
        service = None
    if service is None:
        raise Invalid(
            f"{url.key}: apprise cannot use this URL; `apprise --details` lists the forms "
            "that it takes. A signed webhook goes under `webhook`"
        )
    return service


def webhook_url(url: Secret) -> str:
    text = url.read()
    try:
        parts = urlsplit(text)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or " " in text:
        raise Invalid(f"{url.key}: it must be an http:// or https:// URL")
    return text


def signing_key(secret: Secret) -> bytes:
    text = secret.read().removeprefix("whsec_")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise Invalid(
            f"{secret.key}: it must be at least {_SHORTEST_KEY} bytes in base64, "
            "such as `openssl rand -base64 32` prints"
        )
    return key


def _targets(given: _Table, where: str) -> dict[str, Target]:
    """A target's name outlasts a corrected URL, and so does its backlog."""
    targets = {}
    seen: Counter[str] = Counter()
    for index, entry in enumerate(_several(given.notify)):
        url = Secret(f"{where}.notify" + f"[{index}]" * isinstance(given.notify, tuple), entry)
        apprise_service(url)
        scheme = url.read().partition(":")[0].lower()
        seen[scheme] += 1
        targets[scheme if seen[scheme] == 1 else f"{scheme}-{seen[scheme]}"] = Target(url)
    if given.webhook and given.secret:
        url = Secret(f"{where}.webhook", given.webhook)
        secret = Secret(f"{where}.secret", given.secret)
        webhook_url(url)
        signing_key(secret)
        targets[WEBHOOK] = Target(url, secret)
    elif given.webhook or given.secret:
        missing = "secret" if given.webhook else "webhook"
        raise Invalid(f"{where}.{missing}: it is missing; a webhook is signed with its secret")
    if not targets:
        raise Invalid(f"{where}: give `notify` or `webhook`, to say where its alerts go")
    return targets


def _topic(word: str, where: str) -> Topic:
    if word not in tuple(Topic):
        raise Invalid(
            f"{where}.events: there is no event {_quoted(word)}; the events are {', '.join(Topic)}"
        )
    return Topic(word)


def _several(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _quoted(word: str) -> str:
    """A URL may have been put under the wrong key."""
    return repr(word) if re.fullmatch(r"[\w .,*-]{1,30}", word) else "of that name"
