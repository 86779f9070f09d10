"""A page taken from several clusters' lists is the page of the whole."""

from hypothesis import given
from hypothesis import strategies as st

from qherd.cache.ordering import merged_page, ordered, sort_records
from qherd.cache.query import JobFilter, job_order, search_jobs, searched_texts, select_jobs
from qherd.model.job import Job, JobState


def job(id, **fields):
    return Job(
        **{"cluster": "a", "name": "x", "user": "u", "state": JobState.RUNNING} | fields, id=id
    )


JOBS = st.builds(
    job,
    id=st.sampled_from(["9", "10", "10_2", "10_11"]),
    cpus=st.none() | st.integers(1, 3),
    state=st.sampled_from(JobState),
    serial=st.uuids().map(str),
)


@given(
    st.lists(st.lists(JOBS, max_size=12), max_size=5),
    st.sampled_from([None, "cpus", "-cpus", "-id,cpus", "name"]),
    st.integers(0, 40),
    st.integers(0, 30),
)
def test_a_merged_page_is_a_slice_of_the_sorted_whole(lists, sort, start, length):
    terms = job_order(sort)
    runs = [ordered(jobs, terms) for jobs in lists]
    whole = ordered([job for run in runs for job in run], terms)
    assert merged_page(runs, terms, start, start + length) == whole[start : start + length]


def test_numbers_in_names_sort_by_value_and_unknowns_come_last():
    jobs = [job("10_11"), job("9", cpus=1), job("10_2", cpus=2)]
    for order, ids in (("id", "9 10_2 10_11"), ("-cpus", "10_2 9 10_11"), ("cpus", "9 10_2 10_11")):
        assert [job.id for job in sort_records(jobs, Job, order)] == ids.split()


def test_a_search_needs_every_word_and_a_folded_array_counts_only_what_matched():
    tasks = [job(f"7_{n}", parent="7", array_tasks=str(n), nodes=f"n{n % 2}") for n in range(1, 6)]
    jobs = [job("8", name="Stra\u00dfe", queue="gpu"), *tasks]

    def found(search):
        runs = select_jobs(search_jobs(jobs, searched_texts(jobs), search), JobFilter(fold=True))
        return [(job.id, job.array_tasks, job.nodes) for run in runs for job in run]

    assert found("GPU strasse") == [("8", None, None)] and found("gpu n1") == []
    assert (found("n1"), found("7_")) == ([("7", "1,3,5", "n1")], [("7", "1-5", None)])
