"""The part of the writer's work that answers running jobs about their steps."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from workerd.core.steps import REFUSED
from workerd.master.channel import Channel
from workerd.master.loop import Loop
from workerd.master.writer.part import Part
from workerd.store.jobs import steps
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.steps import StepCall
from workerd.store.jobs.transaction import Transaction

if TYPE_CHECKING:
    from workerd.core.steps import Answer

_MOST_CALLS = 2000  # for one transaction


class JobSteps(Part):
    """A call is answered after its commit. All that have come in the meantime share the next."""

    def __init__(self, channel: Channel, loop: Loop, answer: Callable[[Any], None]) -> None:
        """`answer` is called in the loop, with a list of calls and their answers."""
        self._answer = answer
        self._channel = channel
        self._loop = loop
        self._numbers = itertools.count()
        self._open: dict[int, StepCall] = {}
        self._answers: dict[int, Answer] = {}  # should this transaction commit

    def collect(self) -> None:
        for call in self._channel.take_steps():
            self._open[next(self._numbers)] = call

    @property
    def changes_jobs(self) -> bool:
        """If not, the calls need nothing else of a transaction."""
        return any(call.changes_job for call in self._open.values())

    def wait(self) -> float:
        return 0 if self._open else math.inf

    def before_claim(self, tx: Transaction) -> None:
        if not self._open:
            return
        numbers = list(itertools.islice(self._open, _MOST_CALLS))
        chosen, refused = self.isolation.choose("step", numbers, lasting=False)
        answers = steps.serve(tx, [self._open[number] for number in chosen])
        self._answers = dict(zip(chosen, answers, strict=False))
        for number, cause in refused.items():
            self._answers[number] = (REFUSED, reason_for("it", cause))

    def committed(self) -> None:
        if self._answers:
            answered = [(self._open.pop(number), each) for number, each in self._answers.items()]
            self._answers = {}
            self._loop.call(partial(self._answer, answered))

    def failed(self) -> None:
        for number in self._answers:
            self._open[number].is_repeat = True
        self._answers = {}
