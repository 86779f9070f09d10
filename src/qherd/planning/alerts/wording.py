"""A message as plain text, in which others' words can neither format, link nor call anyone."""

import re
from collections.abc import Callable

from qherd.model.alert import JOB_TOPICS, Digest, Notice, Topic

_MOST_LINES = 20
_LONGEST_QUOTATION = 200
_PHRASES = {
    Topic.CLUSTER_DOWN: ("cluster", "went down"),
    Topic.NEEDS_LOGIN: ("cluster", "needed a login"),
    Topic.SOURCE_PAUSED: ("source", "paused"),
    Topic.QUEUE_DOWN: ("queue", "went down"),
    Topic.NODE_DOWN: ("node", "went down"),
    Topic.ALIEN_FOUND: ("alien", "appeared"),
    Topic.JOB_FAILED: ("job", "failed"),
    Topic.JOB_ENDED: ("job", "ended"),
    Topic.JOB_STARTED: ("job", "started"),
}
_OUTCOMES = {
    "completed": "completed",
    "cancelled": "was cancelled",
    "timeout": "ran out of time",
    "gone": "is gone",
    "refused": "was refused",
    "unsettled": "is unsettled",
}
_MARKUP = re.compile(r"[^\w .,;:+=()'/%-]|://|\b_|_\b|:\w+:")
# Chat services find mentions and links even in plain text. A space of no width breaks them.
_CALLS = re.compile(r"@(?=[\w&])|<(?=[!@#]|\w+:)|\](?=\()")


def title(digest: Digest) -> str:
    """Nothing escapes a title, so it leaves out whatever would need that."""
    if digest.size == 1:
        return _headline(digest.notices[0], lambda text: "" if _MARKUP.search(text) else text[:80])
    parts = [
        f"{count:,} {noun}{'s' * (count > 1)} {verb}"
        for topic, (noun, verb) in _PHRASES.items()
        if (count := digest.counts.get(topic))
    ]
    return ", ".join(parts) or "A test from qherd"


def text(digest: Digest, room: int = 10_000) -> str:
    """The most pressing notices that fit in about `room` characters."""
    if not digest.notices:
        return f"Alerts of the rule {digest.rule} will arrive here."
    order = list(Topic)
    lines: list[str] = []
    for notice in sorted(digest.notices, key=lambda n: order.index(n.event))[:_MOST_LINES]:
        line = _line(notice)
        if lines and len(line) > room:
            break
        lines.append(line[:room])
        room -= len(line) + 1
    if left := digest.size - len(lines):
        lines.append(f"and {left:,} more")
    return "\n".join(lines)


def _headline(notice: Notice, quote: Callable[[str], str]) -> str:
    noun, verb = _PHRASES[notice.event]
    subject, name = quote(notice.subject), quote(notice.name or "")
    if notice.event in JOB_TOPICS:
        noun = "work" if notice.owner else noun
        verb = _OUTCOMES.get(notice.state or "", verb)
        words = [noun, subject, name and f"({name})", verb]
    elif notice.event is Topic.ALIEN_FOUND:
        words = [noun, name, verb, "on", subject or "a node", f"of {notice.cluster}"]
    elif notice.event is Topic.NEEDS_LOGIN:
        words = [noun, subject, "needs a login"]
    else:
        words = [noun, subject, f"of {notice.cluster}" * (noun in ("queue", "node")), verb]
    return " ".join(filter(None, (words[0].capitalize(), *words[1:])))


def _line(notice: Notice) -> str:
    who = notice.owner or notice.user
    facts = [
        who and f"by {_quoted(who)}",
        notice.owner and notice.job and f"job {_quoted(f'{notice.cluster}:{notice.job}')}",
        notice.exit_code and f"exit code {notice.exit_code}",
        ", ".join(f"{count:,} {state}" for state, count in notice.tasks.items()),
        notice.detail and _quoted(notice.detail),
        notice.event is Topic.NEEDS_LOGIN and f"run: qherd login {notice.subject}",
        notice.state == "unsettled" and f"see: qherd show {notice.subject}",
    ]
    return "; ".join([_headline(notice, _quoted), *(str(fact) for fact in facts if fact)])


def _quoted(words: str) -> str:
    """As code, if it has marks: many services read Markdown in what apprise sends as text."""
    if len(words) > _LONGEST_QUOTATION:
        words = words[:_LONGEST_QUOTATION] + "..."
    if not _MARKUP.search(words):
        return words
    spelled = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in words)
    inert = _CALLS.sub(lambda found: found[0] + "\u200b", spelled.replace("`", "'"))
    return f"`{inert}`"
