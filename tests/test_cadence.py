"""How often a cluster is asked, on a made-up clock."""

from qherd.config import ClusterSettings
from qherd.config.values import Duration
from qherd.model.observation import Scope
from qherd.planning.cadence import Cadence


def polls(cadence, end, *, start=0.0, took=0.0, reading=False, fault=None):
    clock, made = start, []
    while True:
        if reading:
            cadence.note_reader(clock + 0.001)
        due, _ = cadence.next_poll(clock)
        if (clock := max(clock, due)) > end:
            return made
        _, scope = cadence.next_poll(clock)
        cadence.begin(scope, clock)
        made.append((round(clock), scope))
        clock += took
        if fault:
            cadence.failed(clock, network=fault == "network")
        else:
            cadence.succeeded(scope, took)


def times(made, scope=None):
    return [at for at, of in made if scope in (None, of)]


def test_everyones_jobs_are_listed_every_ten_minutes_unless_someone_reads_them():
    made = polls(Cadence(ClusterSettings()), 1200)
    assert times(made) == list(range(0, 1201, 60))
    assert times(made, Scope.EVERYTHING) == [0, 600, 1200]
    for cadence, reading in (
        (Cadence(ClusterSettings()), True),
        (Cadence(ClusterSettings(scope="all")), False),
    ):
        assert polls(cadence, 181, reading=reading) == [
            (at, Scope.EVERYTHING) for at in (0, 60, 120, 180)
        ]
    assert not times(
        polls(Cadence(ClusterSettings(scope="mine")), 1200, reading=True), Scope.EVERYTHING
    )


def test_a_reader_of_old_figures_brings_one_poll_forward():
    cadence = Cadence(ClusterSettings())
    polls(cadence, 250)
    cadence.note_reader(250)
    assert polls(cadence, 320, start=250) == [(250, Scope.EVERYTHING), (310, Scope.ROUTINE)]


def test_slow_polls_take_at_most_a_twentieth_of_the_time_unless_the_interval_is_set():
    assert times(polls(Cadence(ClusterSettings()), 401, took=10, reading=True)) == [0, 200, 400]
    fixed = Cadence(ClusterSettings(interval=Duration(60)))
    assert times(polls(fixed, 130, took=10, reading=True)) == [0, 60, 120]


def test_an_action_is_followed_up_at_doubling_gaps():
    cadence = Cadence(ClusterSettings())
    polls(cadence, 0)
    cadence.note_action(0)
    assert times(polls(cadence, 200), Scope.OWN_JOBS) == [1, 3, 7, 15, 31, 63]


def test_fresh_requests_are_spaced():
    cadence, made = Cadence(ClusterSettings()), []
    polls(cadence, 0)
    for second in range(1, 13):
        cadence.request(Scope.ROUTINE, second, spaced=True)
        made += polls(cadence, second, start=second)
    assert times(made) == [1, 6, 11]


def test_a_network_fault_backs_off_and_a_failing_scheduler_is_not_hurried():
    assert times(polls(Cadence(ClusterSettings()), 1200, fault="network")) == [
        *(0, 2, 6, 14, 30, 62, 126, 254, 510, 810, 1110)
    ]
    assert times(polls(Cadence(ClusterSettings()), 130, fault="scheduler", reading=True)) == [
        0,
        60,
        120,
    ]
