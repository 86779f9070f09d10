"""One pass over the waiting work: what may go where now, and why the rest may not."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from qherd.control.clusters.fleet import Fleet
from qherd.control.work.admission import admit, explain, submitted_claims
from qherd.control.work.backlog import Line
from qherd.control.work.courier import LARGEST_CHUNK
from qherd.control.work.dependencies import Clearance, Dependencies
from qherd.control.work.ledger import Ledger
from qherd.control.work.references import References
from qherd.control.work.router import Route, Router
from qherd.model.errors import Invalid
from qherd.model.work import Order, WorkState
from qherd.planning.fair_share import Allotment, Claim

_FIRST_LOOK = 500
"""About so many orders are planned for at first, and more only from lines that run short."""

Ending = tuple[WorkState, str]


class Turn(NamedTuple):
    order: Order
    route: Route
    clearance: Clearance


class Placing:
    def __init__(self, fleet: Fleet, ledger: Ledger, references: References) -> None:
        self._fleet, self._ledger = fleet, ledger
        self._dependencies = Dependencies(fleet, references, ledger)
        self._clearances: dict[Line, Clearance] = {}
        self._submitted: dict[str, list[Claim]] = {}
        self.endings: dict[str, Ending] = {}
        """For work that cannot ever go."""

    async def clear(self) -> None:
        """Looks up what each line depends on. All that follows happens in one instant."""
        ledger = self._ledger
        for line in filter(None, ledger.backlog.lines()):
            order = ledger.orders[line.front(1)[0]]
            clearance = await self._dependencies.clear(order)
            self._clearances[line] = clearance
            if clearance.waits_for and (awaited := self._dependencies.still_to_be_sent(order)):
                self._tell(line, clearance.waits_for)
                for member in line.front(1):
                    ledger.backlog.put_to_sleep(member, awaited)

    def turns(self, full: dict[tuple[str, str | None], str]) -> dict[str, list[Turn]]:
        """For each cluster, at least the next chunk of what the planner lets through, in order."""
        if not self._clearances:
            return {}
        router = Router(self._fleet, self._ledger.engaged.values(), full)
        lines = [line for line in self._clearances if line and self._can_go(line, router)]
        depths = dict.fromkeys(lines, max(_FIRST_LOOK // (len(lines) or 1), 2))
        while True:
            routed = self._route(depths, router.afresh())
            allotments = {name: self._admit(name, turns) for name, turns in routed.items()}
            soon = {i for name, a in allotments.items() for i in a.starts[: self._horizon(name)]}
            short = [
                line
                for line, depth in depths.items()
                if depth < len(line) and line.front(depth)[-1] in soon
            ]
            if not short:
                break
            depths |= {line: 4 * depths[line] for line in short}
        self._give_reasons(depths, routed, allotments)
        return {name: [routed[name][i] for i in a.starts] for name, a in allotments.items()}

    def _can_go(self, line: Line, router: Router) -> bool:
        clearance = self._clearances[line]
        if clearance.failed:
            self.endings |= dict.fromkeys(line.front(), (WorkState.CANCELLED, clearance.failed))
            return False
        try:
            order = self._ledger.orders[line.front(1)[0]]
            route = clearance.waits_for or router.route(order)
        except Invalid as error:
            self.endings |= dict.fromkeys(line.front(), (WorkState.REFUSED, str(error)))
            return False
        if isinstance(route, str):
            self._tell(line, route)
        return not isinstance(route, str)

    def _route(self, depths: Mapping[Line, int], router: Router) -> dict[str, dict[str, Turn]]:
        fronts = {i: line for line, depth in depths.items() for i in line.front(depth)}
        routed: defaultdict[str, dict[str, Turn]] = defaultdict(dict)
        for work_id in sorted(fronts, key=lambda work_id: int(work_id[1:])):
            order = self._ledger.orders[work_id]
            route = router.route(order)
            assert isinstance(route, Route)
            turn = Turn(order, route, self._clearances[fronts[work_id]])
            routed[route.poller.name][work_id] = turn
        return routed

    def _admit(self, cluster: str, turns: Mapping[str, Turn]) -> Allotment:
        poller, classes = self._fleet.pollers[cluster], self._fleet.settings.classes
        if cluster not in self._submitted:
            engaged = self._ledger.engaged.values()
            self._submitted[cluster] = submitted_claims(poller, engaged, classes)
        waiting = [turn.order for turn in turns.values()]
        return admit(poller, self._submitted[cluster], waiting, classes)

    def _horizon(self, cluster: str) -> int:
        """How many turns must be exact. Those of a whole window tell the rest why they wait."""
        return self._fleet.pollers[cluster].backend.settings.max_jobs or LARGEST_CHUNK

    def _give_reasons(
        self,
        depths: Mapping[Line, int],
        routed: Mapping[str, Mapping[str, Turn]],
        allotments: Mapping[str, Allotment],
    ) -> None:
        for_those_behind: dict[str, str] = {}
        lasts = {line: line.front(depth)[-1] for line, depth in depths.items()}
        for name, allotment in allotments.items():
            poller, admitted = self._fleet.pollers[name], set(allotment.starts)
            for work_id in routed[name]:
                if work_id in admitted:
                    self._note(work_id, None)
                    continue
                cause = allotment.why_waiting(work_id)
                self._note(work_id, explain(poller, cause))
                # Only one can be next.
                later = "FairShare" if cause == "Resources" else cause
                for_those_behind[work_id] = explain(poller, later)
        for line, last in lasts.items():
            self._tell(line, for_those_behind.get(last), behind=depths[line])

    def _tell(self, line: Line, reason: str | None, behind: int = 0) -> None:
        for work_id in line.to_be_told(reason, behind):
            self._note(work_id, reason)

    def _note(self, work_id: str, reason: str | None) -> None:
        if self._ledger.orders[work_id].work.reason != reason:
            self._ledger.note(work_id, reason=reason)
