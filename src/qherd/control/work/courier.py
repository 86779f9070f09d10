"""Carries work to one cluster at most once, and finds out what became of it."""

import time
from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.work.ledger import Ledger, amended, finished, unsent
from qherd.control.work.marks import RESTORED, staging_mark
from qherd.control.work.submission import expected_job, share_of
from qherd.model.errors import ClusterError, Invalid
from qherd.model.request import Receipt, Submission, Verdict
from qherd.model.units import now
from qherd.model.work import Order, WorkState

_CHUNK_SECONDS = 2.0
LARGEST_CHUNK = 250
# A controller that was stalled may still create a job after its submit command has given up.
_LOOKS_BEFORE_UNSETTLED = 3
_LATE_JOB_ALLOWANCE = timedelta(seconds=30)
_UNSETTLED_PAUSE = 600.0
_FULL_PAUSE = 60.0
_STAGED_ELSEWHERE = "it was sent from another machine or account, whose receipts are out of reach"


class Parcel(Struct, frozen=True):
    work_id: str
    submission: Submission
    route: str | None


class _Inquest(Struct):
    """What is known of one token whose fate is open."""

    told: Receipt | None = None
    looks: int = 0
    first_look: float = 0
    last_look: float = 0
    poll: int = -1


class _Full(Struct, frozen=True):
    words: str
    until: float
    submitted: int


class Courier:
    """Only one of its coroutines runs at a time, so no inquiry meets a send that is under way."""

    def __init__(self, poller: Poller, ledger: Ledger, fleet: Fleet) -> None:
        self.poller = poller
        self.chunk_size = 20
        self.paused_until = 0.0
        self._ledger, self._fleet = ledger, fleet
        self._inquests: dict[str | None, _Inquest] = {}
        self._full: dict[str | None, _Full] = {}

    def full_queues(self) -> dict[str | None, str]:
        """A limit is tried again once one of qherd's jobs there has ended, or after a while."""
        if self._full:
            submitted, clock = self._submitted(), time.monotonic()
            kept = self._full.items()
            self._full = {q: f for q, f in kept if clock < f.until and submitted >= f.submitted}
        return {queue: full.words for queue, full in self._full.items()}

    async def send(self, parcels: Sequence[Parcel]) -> None:
        mark = staging_mark(self.poller)
        by_id = {parcel.work_id: _marked(parcel, mark) for parcel in await self._checked(parcels)}

        def intend(order: Order) -> Order | None:
            if order.work.state is not WorkState.WAITING:
                return None
            parcel = by_id[order.work.id]
            return amended(
                replace(order, token=parcel.submission.token, sent_at=self.poller.now()),
                state=WorkState.SUBMITTING,
                reason=None,
                cluster=self.poller.name,
                queue=parcel.submission.options.queue,
                route=parcel.route,
                directory=parcel.submission.directory,
            )

        if not (orders := await self._ledger.edit(by_id, intend)):
            return
        began = time.monotonic()
        try:
            receipts = await self.poller.backend.submit(
                [by_id[o.work.id].submission for o in orders]
            )
        except ClusterError as error:
            self._note_doubt(orders, error)
            return
        each = (time.monotonic() - began) / len(receipts)
        self.chunk_size = max(1, min(int(_CHUNK_SECONDS / each), LARGEST_CHUNK))
        certain = dict.fromkeys(
            (o.token for o in orders[len(receipts) :]), Receipt(Verdict.NOT_SENT)
        )
        for order, receipt in zip(orders, receipts, strict=False):
            if receipt.verdict is Verdict.ACCEPTED or self.poller.backend.is_embedded:
                certain[order.token] = receipt
            else:
                self._inquests[order.token] = _Inquest(told=receipt)
        await self._record(orders, certain)

    def due_for_inquiry(self, orders: Sequence[Order]) -> list[Order]:
        """Each open case is looked into once for each poll, and seldom once it is unsettled."""

        def is_due(order: Order) -> bool:
            if (order.token or "").startswith(RESTORED):
                return False
            inquest = self._inquests.get(order.token, _Inquest())
            is_resting = order.work.state is WorkState.UNSETTLED and inquest.looks
            if is_resting and time.monotonic() - inquest.last_look < _UNSETTLED_PAUSE:
                return False
            return inquest.poll != self.poller.attempts

        return list(filter(is_due, orders))

    async def settle(self, orders: Sequence[Order]) -> None:
        inquests = [self._inquests.setdefault(order.token, _Inquest()) for order in orders]
        for inquest in inquests:
            inquest.poll = self.poller.attempts
        since = min(order.sent_at or self.poller.now() for order in orders)
        try:
            receipts = await self.poller.backend.settle([o.token or "" for o in orders], since)
        except ClusterError as error:
            self._note_doubt([o for o in orders if o.work.state is WorkState.SUBMITTING], error)
            return
        certain, mark = {}, staging_mark(self.poller)
        for order, inquest, receipt in zip(orders, inquests, receipts, strict=True):
            if receipt.verdict is Verdict.NOT_SENT and not (order.token or "").startswith(mark):
                if order.work.state is WorkState.UNSETTLED:
                    inquest.looks, inquest.last_look = 1, time.monotonic()
                    continue
                receipt = Receipt(Verdict.UNCLEAR, words=_STAGED_ELSEWHERE)
            if receipt.verdict is Verdict.UNCLEAR and inquest.told:
                receipt = inquest.told
            if not inquest.looks:
                inquest.first_look = time.monotonic()
                self.poller.note_action()
            inquest.looks, inquest.last_look = inquest.looks + 1, time.monotonic()
            waited = timedelta(seconds=inquest.last_look - inquest.first_look)
            is_hopeless = inquest.looks >= _LOOKS_BEFORE_UNSETTLED and waited >= _LATE_JOB_ALLOWANCE
            if receipt.verdict is not Verdict.UNCLEAR or is_hopeless:
                certain[order.token] = receipt
            elif order.work.state is WorkState.SUBMITTING:
                self._ledger.note(order.work.id, reason=f"looking for its job: {receipt.words}")
            if receipt.verdict is Verdict.NOT_SENT:
                self.paused_until = time.monotonic() + (1 if receipt.words else 0)
        await self._record(orders, certain)

    async def _checked(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        refusals = {}
        for parcel in parcels:
            try:
                await self.poller.backend.describe(parcel.submission)
            except Invalid as error:
                refusals[parcel.work_id] = str(error)
        await self._ledger.edit(
            refusals, lambda o: finished(o, WorkState.REFUSED, refusals[o.work.id])
        )
        return [parcel for parcel in parcels if parcel.work_id not in refusals]

    def _note_doubt(self, orders: Sequence[Order], error: ClusterError) -> None:
        for order in orders:
            reason = f"it is not known yet whether it was submitted: {error}"
            self._ledger.note(order.work.id, reason=reason)
        self.poller.note_action()

    async def _record(self, orders: Sequence[Order], receipts: dict[str | None, Receipt]) -> None:
        def apply(order: Order) -> Order | None:
            receipt = receipts.get(order.token) if order.token and not order.work.job else None
            if receipt is None:
                return None
            if receipt.job:
                return self.accepted(order, receipt.job, receipt.words)
            if receipt.verdict is Verdict.REFUSED:
                return finished(order, WorkState.REFUSED, receipt.words)
            if receipt.verdict is Verdict.UNCLEAR:
                reason = f"it may or may not have been submitted: {receipt.words}"
                return amended(order, state=WorkState.UNSETTLED, reason=reason)
            return unsent(order)

        await self._ledger.edit((order.work.id for order in orders), apply)
        for order in orders:
            receipt = receipts.get(order.token)
            if receipt and receipt.verdict is not Verdict.UNCLEAR:
                self._inquests.pop(order.token, None)
            if receipt and receipt.verdict is Verdict.FULL:
                until = time.monotonic() + _FULL_PAUSE
                self._full[order.work.queue] = _Full(receipt.words, until, self._submitted())

    def _submitted(self) -> int:
        orders = self._ledger.engaged.values()
        return sum(1 for o in orders if o.work.job and o.work.cluster == self.poller.name)

    def accepted(self, order: Order, job_id: str, words: str = "") -> Order:
        share = share_of(order, self._fleet.settings.classes)
        return amended(
            replace(order, seen=expected_job(order, self.poller, job_id, share)),
            job=job_id,
            state=WorkState.PENDING,
            reason=None,
            message=words[:4000] or None,
            submitted_at=now(),
        )


def _marked(parcel: Parcel, mark: str) -> Parcel:
    token = mark + parcel.submission.token[len(mark) :]
    return replace(parcel, submission=replace(parcel.submission, token=token))
