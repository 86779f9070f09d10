"""An array's rows, at a cost that does not grow with the number of tasks in each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from qherd.cache.identity import PartId, for_tasks
from qherd.model.job import Job
from qherd.model.tasks import fold_runs, fold_tasks, task_runs

ENDED_TASKS_SHOWN = 1000
"""At least so many of an array's last tasks keep a row each. The history has one for every task."""


def moves(
    old: Sequence[Job], new: Sequence[Job], part_id: PartId
) -> Iterator[tuple[Job | None, Job | None, str | None]]:
    """Each group of tasks as it was and as it is, and the id of the old row that it comes from."""
    runs = [[task_runs(row.array_tasks or "") for row in rows] for rows in (old, new)]
    cuts = sorted({end for side in runs for row in side for r in row for end in (r.start, r.stop)})
    place = {cut: index for index, cut in enumerate(cuts)}
    sources, targets = (
        {
            piece: number
            for number, row in enumerate(side)
            for run in row
            for piece in range(place[run.start], place[run.stop])
        }
        for side in runs
    )
    groups: defaultdict[tuple[int, int], list[range]] = defaultdict(list)
    for piece, ends in enumerate(pairwise(cuts)):
        if piece in sources or piece in targets:
            groups[targets.get(piece, len(new)), sources.get(piece, len(old))].append(range(*ends))

    def part(rows: Sequence[Job], number: int, tasks: list[range]) -> Job | None:
        if number == len(rows):
            return None
        is_whole = sum(map(len, tasks)) == rows[number].tasks
        return rows[number] if is_whole else for_tasks(rows[number], fold_runs(tasks), part_id)

    for (target, source), tasks in sorted(groups.items()):
        source_id = old[source].id if source < len(old) else None
        yield part(old, source, tasks), part(new, target, tasks), source_id


def folded(rows: Sequence[Job], part_id: PartId) -> Iterator[tuple[Job, list[Job]]]:
    """One row for each way in which these single tasks ended, with the rows that it stands for."""
    alike: defaultdict[object, list[Job]] = defaultdict(list)
    for row in rows:
        alike[row.state, row.exit_code, row.signal].append(row)
    for group in alike.values():
        if len(group) > 1:
            tasks = fold_tasks([int(row.array_tasks or "") for row in group])
            common = replace(
                group[0],
                started_at=min((row.started_at for row in group if row.started_at), default=None),
                ended_at=max((row.ended_at for row in group if row.ended_at), default=None),
                nodes=None,
                stdout=None,
                stderr=None,
            )
            yield for_tasks(common, tasks, part_id), group
