"""The client's calls that submit jobs, act on them and follow them."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from qherd.client.output import OutputCursor
from qherd.client.watching import SILENCE, Listing, Names, Record, Watching, segment
from qherd.model.errors import Conflict, ConnectionBroken, Invalid, NotFound
from qherd.model.observation import Excerpt
from qherd.model.request import LARGEST_SCRIPT, MOST_REQUESTS, Action, Caller, Request, Stream
from qherd.model.units import parse_duration, parse_size
from qherd.model.work import ActionRequest, ActionResult, Decision, Detail, Lookup, Plan, Work

Refs = str | Work | Sequence[str | Work]
Progress = Callable[[int, int], None]

_LONGEST_LOOKUP = 30.0
_FOLLOW_PAUSE = 0.5


class Submitting(Watching):
    def request(
        self,
        command: Sequence[str] | None = None,
        *,
        script_file: str | os.PathLike[str] | None = None,
        cluster: Names = None,
        inputs: Sequence[str | os.PathLike[str]] = (),
        progress: Progress | None = None,
        **fields: Any,
    ) -> Request:
        """Takes the fields of `Request`; `memory` and `time` may be text, as in "8G" and "2h".

        Reads `script_file` and uploads `inputs`, both from this side.
        """
        if isinstance(command, str):
            raise Invalid("give the command as a list of arguments, or shell text as `script`")
        if script_file is not None:
            fields |= {
                "script_base64": _read_script(Path(script_file)),
                "script_name": Path(script_file).name,
            }
        fields = quantities(fields)
        if "class_" in fields:
            fields["class"] = fields.pop("class_")
        if cluster:
            fields["clusters"] = [cluster] if isinstance(cluster, str) else cluster
        for name in {"after", "after_any"} & fields.keys():
            fields[name] = _refs(fields[name])
        try:
            request = msgspec.convert(
                {"command": command, **fields}, Request, builtin_types=[bytes]
            )
        except msgspec.ValidationError as error:
            raise Invalid(str(error).replace("`$.", "`")) from None
        return replace(request, inputs=self.upload(inputs, progress)) if inputs else request

    def submit(self, command: Sequence[str] | Request | None = None, **options: Any) -> Work:
        """Takes a `Request`, or what `request` takes. Look at the `state` of what comes back."""
        request = command if isinstance(command, Request) else self.request(command, **options)
        return self.submit_many([request])[0]

    def submit_many(self, requests: Sequence[Request]) -> list[Work]:
        """Each request is given a key if it has none, so that a broken call is safe to repeat."""
        caller = self._caller()
        keyed = [
            replace(
                r,
                caller=r.caller or caller,
                key=f"auto-{os.urandom(12).hex()}" if r.key is None else r.key,
            )
            for r in requests
        ]
        works = []
        for start in range(0, len(keyed), MOST_REQUESTS):
            works += self._post("/work/bulk", list[Work], keyed[start : start + MOST_REQUESTS])
        return works

    def dry_run(self, request: Request) -> Plan:
        return self._post(
            "/work/dry-run", Plan, replace(request, caller=request.caller or self._caller())
        )

    def upload(
        self, paths: Sequence[str | os.PathLike[str]], progress: Progress | None = None
    ) -> str:
        """Returns an id for a request's `inputs`. Many requests may share it."""
        from qherd.client.archives import pack

        with self.connection.open("POST", "/uploads", body=pack(paths, progress)) as response:
            return msgspec.json.decode(response.read(), type=dict[str, str])["id"]

    def fetch(
        self,
        ref: str | Work,
        directory: str | os.PathLike[str] = ".",
        progress: Progress | None = None,
    ) -> list[Path]:
        """Writes the work's outputs. If some do not exist, it fetches the rest, then raises."""
        from tarfile import TarError

        from qherd.client.archives import unpack

        [work_id] = _refs(ref)
        if not (work := self.show(work_id).work):
            raise Invalid(f"only work, such as w12, has outputs to fetch; {work_id} is a job")
        with self.connection.open("GET", f"/work/{segment(work_id)}/outputs") as response:
            size = int(response.getheader("X-Rough-Size", 0))
            try:
                written = unpack(response, work.outputs, Path(directory), size, progress)
            except TarError as error:
                raise ConnectionBroken(
                    f"the outputs of {work_id} were cut short: {error}"
                ) from error
            # An archive that ends between two files looks whole, but the response does not.
            response.read()
        if missing := msgspec.json.decode(response.getheader("X-Missing", "[]"), type=list[int]):
            names = ", ".join(work.outputs[position] for position in missing)
            raise NotFound(f"{work_id} left no {names} in {work.cluster}:{work.directory}")
        return written

    def work(self, cluster: Names = None, **filters: Any) -> Listing[Work]:
        """The newest first. Takes `state`, `kind`, `owner`, `fresh`, `limit` and `offset`."""
        return self._list("/work", Work, cluster=cluster, **filters)

    def decide(self, ref: str, decision: Decision) -> Work:
        return self.connection.call("POST", f"/work/{segment(ref)}/decision", Work, body=decision)

    def act(self, action: Action, refs: Refs) -> list[ActionResult]:
        body = ActionRequest(action, _refs(refs))
        return self.connection.call("POST", "/actions", list[ActionResult], body=body)

    def cancel(self, refs: Refs) -> list[ActionResult]:
        return self.act(Action.CANCEL, refs)

    def hold(self, refs: Refs) -> list[ActionResult]:
        return self.act(Action.HOLD, refs)

    def release(self, refs: Refs) -> list[ActionResult]:
        return self.act(Action.RELEASE, refs)

    def lookup(self, refs: Refs, wait: float = 0) -> list[Detail]:
        """With `wait`, and none of them ended, returns when any changes or the time is up."""
        body = Lookup(_refs(refs), wait)
        # A frozen server would never answer. A first lookup may have to ask a slow cluster.
        silence = wait + SILENCE if wait else None
        call = partial(self.connection.call, "POST", "/lookup", list[Detail], body=body)
        return self._persisting(partial(call, silence=silence), only_reads=True)

    def wait(
        self,
        refs: Refs,
        *,
        timeout: float | None = None,
        progress: Callable[[list[Detail]], None] | None = None,
    ) -> list[Detail]:
        """Until each has ended or is unsettled. Raises `TimeoutError` if that takes too long."""
        names = _refs(refs)
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        known = {detail.ref: detail for detail in self.lookup(names)}
        while True:
            if progress:
                progress(list(known.values()))
            if not (left := [ref for ref, detail in known.items() if not detail.is_final]):
                return [known[name] for name in names]
            if (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{len(left)} of {len(known)} have not ended, such as {left[0]}")
            known |= {d.ref: d for d in self.lookup(left, min(remaining, _LONGEST_LOOKUP))}

    def read_output(self, ref: str, offset: int = 0, stream: Stream = "stdout") -> Excerpt:
        """One bounded read. A negative offset counts from the end."""

        def read() -> Excerpt:
            query = {"offset": offset, "stream": stream}
            with self.connection.open("GET", f"/jobs/{segment(ref)}/output", query) as response:
                size, start = response.getheader("X-Size"), response.getheader("X-Offset", 0)
                return Excerpt(int(start), response.read(), None if size is None else int(size))

        return self._persisting(read, only_reads=True)

    def logs(
        self, ref: str | Work, *, follow: bool = False, offset: int = 0, stream: Stream = "stdout"
    ) -> Iterator[bytes]:
        """What the job has written so far or, with `follow`, until it ends."""
        [name] = _refs(ref)
        cursor = OutputCursor(self.read_output, name, stream, offset)
        for detail in self.track(name):
            if not (follow or detail.ended or (detail.job and detail.job.job.started_at)):
                # It may have started since the last poll.
                detail = self.show(name, fresh=True)
            yield from cursor.catch_up(detail, tolerant=follow)
            if not follow:
                break
        if not cursor.has_found_file and stream == "stdout":
            if detail.job and detail.job.job.started_at:
                raise NotFound(f"the output file of {name} is not there")
            if not follow:
                raise Conflict(f"{name} is {detail.state}, and has written nothing")

    def track(self, ref: str) -> Iterator[Detail]:
        """The state now, then at each change or every half second, until it is final."""
        [detail] = self.lookup(ref)
        yield detail
        while not detail.is_final:
            [detail] = self.lookup(ref, _FOLLOW_PAUSE)
            yield detail

    def _post(self, path: str, kind: type[Record], body: object) -> Record:
        call = partial(self.connection.call, "POST", path, kind, body=body)
        return self._persisting(call, only_reads=False)

    def _caller(self) -> Caller | None:
        if not self.connection.is_on_this_machine:
            return None
        try:
            directory = str(Path.cwd())
        except OSError:
            raise Invalid("the current directory no longer exists") from None
        # JSON cannot carry other bytes, and one stray variable must not stop every submission.
        environment = {k: v for k, v in os.environ.items() if _is_utf8(k + v)}
        return Caller(directory, environment)


def quantities(fields: dict[str, Any]) -> dict[str, Any]:
    """Turns sizes and durations that are given as text into numbers."""

    def whole_seconds(text: str) -> int:
        return math.ceil(parse_duration(text))

    readers = {"memory": parse_size, "time": whole_seconds, "startup": whole_seconds}
    texts = (name for name in readers if isinstance(fields.get(name), str))
    return fields | {name: readers[name](fields[name]) for name in texts}


def _is_utf8(text: str) -> bool:
    return text.isascii() or not any("\udc80" <= character <= "\udcff" for character in text)


def _refs(given: Refs) -> list[str]:
    items = [given] if isinstance(given, str | Work) else given
    return [item.id if isinstance(item, Work) else item for item in items]


def _read_script(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # A byte past the limit is enough for the server to refuse it.
            return file.read(LARGEST_SCRIPT + 1)
    except OSError as error:
        raise Invalid(f"cannot read the script {path}: {error.strerror}") from error
