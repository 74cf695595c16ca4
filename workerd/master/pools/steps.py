"""Carry workers' requests about steps to the writer, and the answers back."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from workerd.core.steps import DONE, DONE_LAST, STALE
from workerd.master.channel import Channel
from workerd.master.pools.run import Run
from workerd.master.pools.worker import Worker
from workerd.protocol import wire
from workerd.store.jobs.steps import StepCall, StepRequest

if TYPE_CHECKING:
    from workerd.core.steps import Answer

_decode = msgspec.json.Decoder(tuple[int, StepRequest]).decode


class _Call(StepCall, kw_only=True, gc=False):
    worker: Worker
    run: Run
    number: int  # by which the worker knows the answer


class StepRelay:
    def __init__(self, channel: Channel, may_go_on: Callable[[Worker, Run], bool]) -> None:
        self._channel = channel
        self._may_go_on = may_go_on

    def pass_on(self, worker: Worker, frames: list[tuple[int, bytes]]) -> None:
        calls: list[StepCall] = []
        for seq, body in frames:
            number, request = _decode(body)
            ticket = worker.jobs.get(seq)
            if ticket is None or request.attempt != ticket.attempts + 1:
                # It comes from a thread or a task that has outlived its attempt.
                worker.tell(wire.STEP_ANSWERS, 0, [(number, STALE, None)])
                continue
            run = worker.run_of(ticket)
            report = run.note_step(request)
            calls.append(_Call(ticket, request, report, worker=worker, run=run, number=number))
        self._channel.post_steps(calls)

    def answer(self, answered: "list[tuple[_Call, Answer]]") -> None:
        by_worker = defaultdict(list)
        for call, (status, value) in answered:
            if status == DONE and not self._may_go_on(call.worker, call.run):
                status = DONE_LAST
            by_worker[call.worker].append((call.number, status, value))
        for worker, answers in by_worker.items():
            worker.tell(wire.STEP_ANSWERS, 0, answers)
