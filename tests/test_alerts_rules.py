"""Rules, windows, retries and wording, with the time as a value."""

import base64
from datetime import timedelta

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode

from qherd.cache.snapshot import Snapshot
from qherd.config import parse_settings
from qherd.config.alerts import _Table
from qherd.control.alerts.notices import Present, Reading
from qherd.control.alerts.sending import signature
from qherd.model.alert import Bookmark, Delivery, Digest, Notice, Outbox, Topic
from qherd.model.cluster import Cluster
from qherd.model.errors import Invalid
from qherd.model.event import Event
from qherd.model.job import Job, JobState
from qherd.model.units import now
from qherd.model.work import Work
from qherd.planning.alerts import wording
from qherd.planning.alerts.outbox import attempted, due_at, gathered, sealed
from tests.test_alerts import PAGE, PRIVATE, SECRET

T0 = now()
HOOK = {"events": "job.failed", "webhook": f"http://127.0.0.1/{PRIVATE}", "secret": SECRET}
EMPTY = Outbox(rule="r", delivery=Delivery(target="webhook"), since=0)


def rule(**keys):
    table = {key: value for key, value in (HOOK | keys).items() if value is not None}
    return parse_settings(tomlkit.dumps({"alerts": {"r": table}})).alerts["r"]


def at(seconds):
    return T0 + timedelta(seconds=seconds)


def notice(event=Topic.JOB_FAILED, **fields):
    return Notice(**{"event": event, "at": T0, "cluster": "lab", "subject": "lab:1"} | fields)


def messages(arrivals, gap=0, **keys):
    """When each message goes, and its size, given the notices that come at each time."""
    box, sent, given_rule = EMPTY, [], rule(**keys)
    for second, notices in [*arrivals, (10**6, [])]:
        if (due := due_at(box)) and due <= at(second):
            sent.append(((due - T0).total_seconds(), box.gathering.size))
            box = attempted(sealed(box, due), given_rule, None, due)
        if notices:
            box = gathered(box, given_rule, notices, {"lab": gap}, "id", at(second))
    assert box.delivery.backlog == 0
    return sent


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"events": "job.explodes"}, r"events: there is no event 'job.explodes'.*job.failed"),
        ({"events": f"slack://{PRIVATE}"}, "events: there is no event"),
        ({"events": []}, "events"),
        ({"events": None}, "events"),
        ({"notify": ["json://127.0.0.1", f"nope://{PRIVATE}"]}, r"notify\[1\]: apprise cannot"),
        ({"notify": f"slack://{PRIVATE}"}, "notify: apprise cannot"),
        ({"notify": f"json://127.0.0.1/\n{PRIVATE}"}, "notify: it must be one line"),
        ({"notify": {"env": PRIVATE}}, "notify.env: .* no such variable"),
        ({"notify": {"file": PRIVATE}}, "notify.file: there is no such file"),
        ({"notify": {"file": "/"}}, "notify.file"),
        ({"notify": {"file": "a", "env": "b"}}, "notify: give either"),
        ({"webhook": f"ftp://127.0.0.1/{PRIVATE}"}, "webhook: it must be an http"),
        ({"webhook": f"http://127.0.0.1:{PRIVATE}/"}, "webhook: it must be an http"),
        ({"secret": PRIVATE}, "secret: it must be at least 24 bytes"),
        ({"secret": None}, "secret: it is missing"),
        ({"secret": None, "webhook": None}, ": give `notify` or `webhook`"),
        ({"clusters": "atlas"}, "clusters: there is no cluster 'atlas'"),
        ({"events": "node.down", "owners": "ann"}, "owners: it has no bearing"),
        ({"window": "1h", "max_wait": "1m"}, "window: it cannot be longer"),
        ({"window": 5}, "window: '5' is not a duration"),
        ({"url": PRIVATE}, "url: unknown key"),
    ],
)
def test_a_bad_rule_is_refused_by_its_key_with_no_secret(keys, message, capfd):
    with pytest.raises(Invalid, match=rf"^alerts\.r.*{message}") as refusal:
        rule(**keys)
    assert PRIVATE not in str(refusal.value) + "".join(capfd.readouterr())


def test_every_key_and_event_is_described_and_a_rule_prints_no_secret():
    assert [word for word in (*_Table.__struct_fields__, *Topic) if f"`{word}`" not in PAGE] == []
    assert PRIVATE not in repr(rule()) and SECRET not in repr(rule())


def test_the_signature_is_that_of_the_specifications_example():
    key, body = base64.b64decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"), b'{"test": 2432232314}'
    signed = signature(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, body)
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_thousand_failures_make_one_digest_at_once_or_over_many_polls():
    assert messages([(0, [notice()] * 1000)]) == [(5, 1000)]
    polls = [(60 * n, [notice()] * count) for n, count in enumerate([1, 9, 90, 400, 499, 1])]
    assert messages(polls, gap=60) == [(390, 1000)]


def test_endless_news_is_sent_every_ten_minutes_and_a_slow_trickle_is_gathered_too():
    assert messages([(n, [notice()]) for n in range(1000)]) == [(600, 600), (1009, 400)]
    assert [size for _, size in messages([(15 * n, [notice()]) for n in range(40)])] == [1, 1, 38]
    assert messages([(0, [notice()]), (3600, [notice()])]) == [(5, 1), (3605, 1)]


def test_a_needed_login_waits_for_no_poll():
    arrivals = [(0, [notice()]), (10, [notice(Topic.NEEDS_LOGIN)]), (12, [notice()])]
    assert messages(arrivals, gap=60) == [(15, 3)]


def test_retries_back_off_until_their_limit_while_later_news_gathers_within_bounds():
    given_rule, tries = rule(), []
    box = sealed(gathered(EMPTY, given_rule, [notice()], {}, "first", T0), T0)
    later = [notice(Topic.JOB_STARTED)] * 5000 + [notice(name="last")]
    box = gathered(box, given_rule, later, {}, "second", T0)
    while box.sealed:
        tries.append((due_at(box) - T0).total_seconds())
        box = attempted(box, given_rule, "no", due_at(box))
    assert tries[:4] == [0, 2, 6, 14] and (tries[20] - tries[19], tries[-1]) == (600, 86_400)
    assert (box.delivery.abandoned, box.delivery.backlog, box.delivery.error) == (1, 5001, "no")
    assert len(box.gathering.notices) == 1001
    assert wording.title(box.gathering) == "1 job failed, 5,000 jobs started"
    lines = wording.text(box.gathering).splitlines()
    assert (lines[0], lines[-1]) == ("Job lab:1 (last) failed", "and 4,981 more")
    assert len(wording.text(box.gathering, room=100)) < 120


@given(st.lists(st.sampled_from([*"`\n\r\x1b\u2028*_[]()<>@&!#\\ a", "here", "x://"])).map("".join))
def test_others_text_is_one_inert_line(name):
    digest = Digest(
        id="", rule="r", at=T0, counts={Topic.JOB_FAILED: 1}, notices=(notice(name=name),)
    )
    title, text = wording.title(digest), wording.text(digest)
    outside = title + "".join(text.split("`")[::2])
    assert text.count("`") in (0, 2) and not set(outside) & set("`*[]<>@&\\")
    assert (title + text).replace("\u200b", "").isprintable()
    assert not any(call in text for call in ("@here", "<!", "<@", "<#", "<x:", "]("))


def test_an_array_is_told_of_once_however_its_events_are_read():
    rules, mark, told = [rule(events=["job.started", "job.failed"])], Bookmark(seq=0), []

    def task(number, state):
        fields = {"name": "a", "user": "me", "parent": "7", "array_tasks": str(number)}
        return Job(cluster="lab", id=f"7_{number}", state=JobState(state), **fields)

    def read(kind, job, newest, *listed):
        nonlocal mark
        snapshot = Snapshot(Cluster(name="lab", user="me"), {part.id: part for part in listed})
        body = encode(Event(at=T0, kind=kind, cluster="lab", subject=job.id, job=job))
        reading = Reading(mark, rules, Present(newest, T0, {"lab": snapshot}, []), None)
        mark, found = reading.read([(mark.seq + 1, kind, "lab", body)])
        told.extend((mark.seq, notice.event, notice.tasks) for _, notice in found["r"])

    ends = [task(1, "completed"), task(2, "cancelled"), task(3, "gone")]
    read("job.started", task(1, "running"), 1, task(1, "running"), task(2, "pending"))
    read("job.ended", ends[0], 2, ends[0], task(2, "pending"))
    read("job.started", task(2, "running"), 6, *ends)
    read("job.ended", ends[1], 6, *ends)
    read("job.started", task(3, "running"), 6, *ends)
    read("job.ended", ends[2], 6, *ends)
    whole = {"completed": 1, "cancelled": 1, "gone": 1}
    assert told == [(1, "job.started", {}), (4, "job.failed", whole)]
    assert mark.told == {}


def test_work_that_ran_before_a_rule_asked_for_starts_is_no_news():
    rules, mark, told = [rule(events="job.started", owners="ann")], Bookmark(seq=0), []
    old, new = (Work(id=i, owner="ann", name=i, created_at=T0, started_at=T0) for i in ("w1", "w2"))
    for work in ([old], [old, new], [old, new]):
        mark, found = Reading(mark, rules, Present(0, T0, {}, work), None).read([])
        told += [notice.subject for _, notice in found["r"]]
    assert told == ["w2"]
