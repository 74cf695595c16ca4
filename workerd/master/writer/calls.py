"""Requests from the control socket that need the store: submits, waits and operators' actions."""

import copy
import itertools
import math
import time
from functools import partial
from typing import Any

from msgspec import Struct, field

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError, UsageError, WorkerdError, printable
from workerd.core.request import Rejection
from workerd.core.split import Piece, Position, Splitter
from workerd.core.validate import Validator
from workerd.master.channel import Call
from workerd.master.loop import Loop
from workerd.master.writer.part import Part
from workerd.master.writer.waits import Waits
from workerd.store import actions
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.transaction import Transaction
from workerd.store.submit import Sent, submit

SHORT_OF_SPACE = "the store's disk is full, so it takes no new jobs; those it has go on"
_CANCEL_POLL = 0.05  # another host's commits do not wake this one
_WHOLE_BODY = 1 << 20  # up to this size a body is one transaction, as a file is
_MOST_JOBS = 2048  # of a larger body, for one transaction


class _Portion(Struct):
    """The part of a submit's body that one transaction is to store."""

    pieces: list[Piece]
    end: Position
    is_last: bool


class _Progress(Struct):
    """How far a call has come. A large one takes many transactions."""

    call: Call
    answer: Any = None
    error: WorkerdError | None = None
    done: bool = False
    position: Position = field(default_factory=Position)  # in the body of a submit
    portion: _Portion | None = None  # what comes next in that body, once it has been read
    ids: list[str] | None = None  # those that a cancel or a retry has yet to act on
    unsure: frozenset[int] = frozenset()  # cancelled jobs that may turn out to have started

    @property
    def lacks_portion(self) -> bool:
        return self.call.op == "submit" and self.portion is None

    def take_portion(self) -> list[Piece]:
        portion, self.portion = self.portion, None
        assert portion
        self.position, self.done = portion.end, portion.is_last
        return portion.pieces


class Calls(Part):
    """Each is answered only after the commit; a cancel, once the pool has said what it caught."""

    def __init__(self, loop: Loop, waits: Waits) -> None:
        self._loop = loop
        self._waits = waits
        self._numbers = itertools.count()
        self._open: dict[int, _Progress] = {}  # as of the last commit, in the order of their turns
        self._served: dict[int, _Progress] = {}  # the same, should this transaction commit
        self._look_at = math.inf
        self._catalog: Catalog | None = None

    def add(self, calls: list[Call]) -> None:
        for call in calls:
            if call.op == "wait":
                id, seconds = printable(call.args["id"]), call.args["seconds"]
                self._waits.add(id, seconds, partial(self._waited, call))
            else:
                self._open[next(self._numbers)] = _Progress(call)

    def wait(self) -> float:
        if any(not each.done for each in self._open.values()):
            return 0
        return self._look_at - time.monotonic()

    def prepare(self, catalog: Catalog) -> None:
        """Parse bodies before the transaction, in which other hosts would wait for that."""
        for each in map(self._open.__getitem__, self._next_turns()):
            if each.lacks_portion:
                body = each.call.args["body"]
                each.portion = _read_portion(body, each.position, catalog.limits.job)

    def before_claim(self, tx: Transaction) -> None:
        if not self._open:
            return
        ready = [number for number in self._next_turns() if not self._open[number].lacks_portion]
        chosen, refused = self.isolation.choose("call", ready, lasting=False)
        for number, cause in refused.items():
            error = WorkerdError(reason_for("the request", cause))
            self._served[number] = _Progress(self._open[number].call, error=error, done=True)
        served = {number: copy.copy(self._open[number]) for number in chosen}
        self._served |= served
        if submits := [each for each in served.values() if each.call.op == "submit"]:
            self._submit(tx, submits)
            settle(tx)
        for each in served.values():
            if each.call.op != "submit":
                self._act(tx, each)
                settle(tx)

    def _next_turns(self) -> list[int]:
        """The first calls, as many as make one transaction's work."""
        numbers = []
        size = ids = 0
        for number, each in self._open.items():
            if size >= _WHOLE_BODY or ids >= actions.MOST_IDS:
                break
            if not each.done:
                numbers.append(number)
                size += len(each.call.args.get("body", b""))
                ids += len(each.call.args.get("ids", ()))
        return numbers

    def _act(self, tx: Transaction, progress: _Progress) -> None:
        call = progress.call
        progress.done = True
        try:
            if "ids" in call.args:
                progress.answer, progress.ids = actions.act_on_some(
                    tx, call.op, call.args, progress.answer, progress.ids
                )
                progress.done = not progress.ids
            else:
                progress.answer = actions.ACTIONS[call.op](tx, **call.args)
        except UsageError as error:
            progress.error = error
        if call.op == "cancel":
            progress.unsure |= actions.unsure_cancels(tx)

    def _submit(self, tx: Transaction, submits: list[_Progress]) -> None:
        """Answers, for each job in a body: its id, or its line and why it was rejected."""
        if tx.db.short_of_space:
            for each in submits:
                each.answer, each.error, each.done = None, StoreError(SHORT_OF_SPACE), True
            return
        if tx.catalog is not self._catalog:
            self._catalog, self._validator = tx.catalog, Validator(tx.catalog)
        bodies = [each.take_portion() for each in submits]
        sent = [
            Sent(piece.requests, printable(args["source"]), tx.now, sender=args.get("sender"))
            for args, pieces in zip((each.call.args for each in submits), bodies, strict=True)
            for piece in pieces
        ]
        results = iter(submit(tx, self._validator, sent))
        for progress, pieces in zip(submits, bodies, strict=True):
            answer = [
                {"id": each.id, "line": piece.span(index)[0], "reason": each.reason}
                if isinstance(each, Rejection)
                else each.id
                for piece in pieces
                for index, each in zip(range(len(piece.requests)), results, strict=False)
            ]
            progress.answer = (progress.answer or []) + answer

    def after_claim(self, tx: Transaction) -> None:
        self._look_at = math.inf
        for number, each in (self._open | self._served).items():
            if not (each.done and each.unsure):
                continue
            if each.unsure.isdisjoint(actions.unsure_cancels(tx)):
                answer = actions.confirm_cancel(tx, each.answer, each.unsure)
                self._served[number] = _Progress(each.call, answer, done=True)
            else:
                self._look_at = time.monotonic() + _CANCEL_POLL

    def committed(self) -> None:
        finished = []
        for number, each in self._served.items():
            del self._open[number]
            if not each.done or each.unsure:
                self._open[number] = each  # behind the others
            else:
                finished.append(each)
        self._served = {}
        self._send(finished)

    def failed(self) -> None:
        self._served = {}
        for each in self._open.values():
            each.portion = None  # storing it may have changed its requests

    def refuse(self, error: WorkerdError) -> None:
        """Answer every call now. A cancel that has committed is reported as far as it is known."""
        calls, self._open = list(self._open.values()), {}
        self._send([each if each.done else _Progress(each.call, error=error) for each in calls])

    def _waited(self, call: Call, ended: bool) -> None:
        self._loop.call(partial(call.answer, ended, None))

    def _send(self, finished: list[_Progress]) -> None:
        def answer() -> None:
            for each in finished:
                each.call.answer(each.answer, each.error)

        if finished:
            self._loop.call(answer)


def _read_portion(body: bytes, start: Position, largest_job: int) -> _Portion:
    splitter = Splitter.of(body, largest_job)
    splitter.at = copy.copy(start)
    end = splitter.at.offset + _WHOLE_BODY
    most_jobs = _MOST_JOBS if len(body) > _WHOLE_BODY else math.inf
    pieces = []
    jobs = 0
    while not splitter.done and splitter.at.offset < end and jobs < most_jobs:
        pieces.append(splitter.next_piece())
        jobs += len(pieces[-1].requests)
    return _Portion(pieces, splitter.at, splitter.done)
