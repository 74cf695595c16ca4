"""Requests from the control socket that need the store: submits, waits and operators' actions."""

import math
import time
from functools import partial
from typing import Any

from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError, WorkerdError, printable
from workerd.core.parsing.split import Splitter
from workerd.core.request import Rejection
from workerd.core.validate import Validator
from workerd.master.channel import Call
from workerd.master.loop import Loop
from workerd.master.writer.step import RetryTransaction, Step, is_outage
from workerd.master.writer.waits import Waits
from workerd.store.actions import ACTIONS, confirm_cancel, unsure_cancels
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.submit import Sent, submit
from workerd.store.jobs.transaction import Transaction

_Cancel = tuple[Call, dict[str, Any], set[int]]  # with its first answer, and the jobs in doubt

_CANCEL_POLL = 0.05  # another host's commits do not wake this one


class Calls(Step):
    """Each is answered only after the commit; a cancel, once the pool has said what it caught."""

    def __init__(self, loop: Loop, waits: Waits) -> None:
        self._loop, self._waits = loop, waits
        self.pending: list[Call] = []
        self._suspects = 0  # how many of the first are served one at a time
        self._answers: list[tuple[Call, Any, WorkerdError | None]] = []
        self._cancels: list[_Cancel] = []  # committed, and not yet answered
        self._unsure: list[_Cancel] = []  # the same, should this transaction commit
        self._look_at = math.inf
        self._catalog: Catalog | None = None

    def before_claim(self, tx: Transaction) -> None:
        if not self.pending:
            return
        try:
            self._serve(tx, self.pending[:1] if self._suspects else self.pending)
            tx.flush()
        except Exception as error:
            if is_outage(error):
                raise
            # Some request breaks its transaction. They take turns, and only that one is refused.
            self._answers = []
            if self._suspects:
                cause = WorkerdError(f"the request cannot be stored; please report that: {error!r}")
                self._answers = [(self.pending.pop(0), None, cause)]
                self._send()
            self._suspects = self._suspects - 1 if self._suspects else len(self.pending)
            raise RetryTransaction from None

    def after_claim(self, tx: Transaction) -> None:
        unsure, self._unsure = unsure_cancels(tx), []
        answers: list[tuple[Call, Any, WorkerdError | None]] = []
        for call, answer, seqs in self._cancels:
            if seqs & unsure:
                self._unsure.append((call, answer, seqs))
            else:
                answers.append((call, confirm_cancel(tx, answer, seqs), None))
        for call, answer, error in self._answers:
            if call.op == "cancel" and unsure and not error:
                self._unsure.append((call, answer, unsure))
            else:
                answers.append((call, answer, error))
        self._answers = answers
        self._look_at = time.monotonic() + _CANCEL_POLL if self._unsure else math.inf

    def wait(self) -> float:
        return 0 if self.pending else self._look_at - time.monotonic()

    def failed(self) -> None:
        self._answers = []

    def _serve(self, tx: Transaction, calls: list[Call]) -> None:
        if submits := [call for call in calls if call.op == "submit"]:
            self._submit(tx, submits)
            settle(tx)
        for call in calls:
            if call.op == "wait":
                self._waits.add(
                    printable(call.args["id"]), call.args["seconds"], partial(self._waited, call)
                )
            elif call.op != "submit":
                try:
                    self._answers.append((call, ACTIONS[call.op](tx, **call.args), None))
                except UsageError as error:
                    self._answers.append((call, None, error))
                settle(tx)

    def _waited(self, call: Call, ended: bool) -> None:
        self._loop.call(partial(call.answer, ended, None))

    def _submit(self, tx: Transaction, calls: list[Call]) -> None:
        """Answers, for each job in a body: its id, or its line and why it was rejected."""
        if tx.catalog is not self._catalog:
            self._catalog, self._validator = tx.catalog, Validator(tx.catalog)
        bodies = [Splitter.of(call.args["body"], tx.catalog.limits.job).pieces() for call in calls]
        sent: list[Sent] = [
            (piece.requests, printable(call.args["source"]), tx.now)
            for call, pieces in zip(calls, bodies, strict=True)
            for piece in pieces
        ]
        results = iter(submit(tx, self._validator, sent))
        for call, pieces in zip(calls, bodies, strict=True):
            answer = [
                {"id": each.id, "line": piece.span(index)[0], "reason": each.reason}
                if isinstance(each, Rejection)
                else each.id
                for piece in pieces
                for index, each in zip(range(len(piece.requests)), results, strict=False)
            ]
            self._answers.append((call, answer, None))

    def committed(self) -> None:
        self.pending = self.pending[1:] if self._suspects else []
        self._suspects, self._cancels = max(self._suspects - 1, 0), self._unsure
        self._send()

    def refuse(self, error: WorkerdError) -> None:
        self._answers = [(call, None, error) for call in self.pending]
        self._answers += [(call, answer, None) for call, answer, _ in self._cancels]
        self.pending, self._suspects, self._cancels = [], 0, []
        self._send()

    def _send(self) -> None:
        answers, self._answers = self._answers, []
        if answers:
            self._loop.call(lambda: [call.answer(value, error) for call, value, error in answers])
