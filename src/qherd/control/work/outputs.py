"""Fetching the files that work was asked to bring back."""

from collections.abc import AsyncIterator

from qherd.control.clusters.fleet import Fleet
from qherd.model.errors import Conflict
from qherd.model.work import Work

_EMPTY_ARCHIVE = bytes(1024)


async def pack_outputs(fleet: Fleet, work: Work) -> tuple[list[int | None], AsyncIterator[bytes]]:
    """The rough size of each output, null if it is missing, and an archive of the rest."""
    if not work.outputs:
        raise Conflict(f"{work.id} was submitted with no outputs")
    if not (work.cluster and work.directory and (work.job or work.log)):
        raise Conflict(f"{work.id} is {work.state}, and has no job to fetch from")
    directory, files = work.directory, fleet.poller(work.cluster).backend.files
    sizes = await files.measure(directory, work.outputs)
    present = [path for path, size in zip(work.outputs, sizes, strict=True) if size is not None]

    async def archive() -> AsyncIterator[bytes]:
        yield _EMPTY_ARCHIVE

    return sizes, files.pack(directory, present) if present else archive()
