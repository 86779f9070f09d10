"""The client's calls for classes, services, reservations and drivers."""

from collections.abc import Sequence
from typing import Any

from qherd.client.submitting import Submitting, quantities
from qherd.client.watching import Listing, Names, segment
from qherd.model.classes import ClassUse
from qherd.model.errors import NotFound
from qherd.model.work import Scale, Work


class Sharing(Submitting):
    def classes(self, cluster: Names = None, *, fresh: bool = False) -> Listing[ClassUse]:
        return self._list("/classes", ClassUse, cluster=cluster, fresh=fresh)

    def start_service(self, name: str, command: Sequence[str], **options: Any) -> Work:
        """Takes `instances`, `health`, `startup` and `max_failures`, and what `request` takes."""
        spec = _taken(options, "instances", "health", "startup", "max_failures")
        return self.submit(command, name=name, service=spec, **options)

    def services(self, cluster: Names = None, **filters: Any) -> Listing[Work]:
        return self.work(cluster, kind="service", **filters)

    def service(self, name: str) -> Work:
        """The running service with this name or work id."""
        for work in self.services(state="active"):
            if name in (work.id, work.name):
                return work
        raise NotFound(f"no service {name!r} is running")

    def scale_service(self, name: str, instances: int) -> Work:
        path = f"/work/{segment(self.service(name).id)}/scale"
        return self.connection.call("POST", path, Work, body=Scale(instances))

    def stop_service(self, name: str) -> Work:
        """Returns once its instances have ended."""
        work = self.service(name)
        self.cancel(work)
        return self.wait(work)[0].work or work

    def reserve(self, **options: Any) -> Work:
        """Takes what `request` takes. Submit with `inside=work.id` to run in it; cancel it to let go."""
        return self.submit(reservation=True, **options)

    def drive(
        self,
        command: Sequence[str] | None = None,
        *,
        workers: dict[str, Any] | None = None,
        **options: Any,
    ) -> Work:
        """`workers` has `count`, `command` and options such as `cpus`. Also takes `slices`, `ready`
        and `startup`, and what `request` takes."""
        spec = _taken(options, "slices", "ready", "startup")
        return self.submit(
            command, driver=spec | {"workers": workers and quantities(workers)}, **options
        )


def _taken(options: dict[str, Any], *names: str) -> dict[str, Any]:
    given = {name: options.pop(name, None) for name in names}
    return quantities({name: value for name, value in given.items() if value is not None})
