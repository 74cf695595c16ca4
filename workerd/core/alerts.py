"""An alert is one thing that is wrong. These rules say when people are told of it.

However often it happens, there is one alert, which counts. It is told once its first moments are
over, again for a new cause, at intervals while it keeps happening, and when it is well again.
"""

import math
from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from workerd.core.catalog import Notify

_MOST_CAUSES = 5  # callers can word errors, and must not be able to make a message of each
_MOST_RELAPSES = 6
_FORGOTTEN_AFTER = 30 * 86400  # as when its task has left the catalog


class Kind(StrEnum):
    FAILED = "failed"  # jobs of a task
    MISSED = "missed"  # ticks of a schedule
    OVERDUE = "overdue"  # a schedule's success
    REJECTED = "rejected"  # jobs of any task
    UNHEALTHY = "unhealthy"  # a part of a daemon

    @property
    def event(self) -> str:
        """Its name in `notify.events`."""
        return Kind.MISSED if self is Kind.OVERDUE else self


class Stage(StrEnum):
    NEW = "new"  # nobody has been told
    TOLD = "told"  # people know that it is wrong
    OVER = "over"  # they know that it is well; it is kept for a while, to notice a relapse


class Alert(Struct, omit_defaults=True):
    kind: Kind
    name: str  # of the task, the schedule or the part
    host: str = ""  # where it last happened
    mail: tuple[str, ...] = ()  # its task's own recipients
    stage: Stage = Stage.NEW
    count: int = 0
    first_at: float = 0
    last_at: float = 0
    causes: list[str] = []
    untold: int = 0  # of `count`
    examples: list[str] = []  # of those, in words
    tell_at: float | None = None  # ... and when they are to be told
    told_at: float = 0
    mended: bool = False  # something has gone right since `last_at`
    relapses: int = 0

    @property
    def key(self) -> str:
        host = self.host if self.kind is Kind.UNHEALTHY else ""
        return f"{self.kind} {self.name} {host}".strip()

    @property
    def is_open(self) -> bool:
        return self.count > 0 and self.stage is not Stage.OVER

    def happen(
        self,
        settings: Notify,
        now: float,
        example: Callable[[], str],
        cause: str = "",
        times: int = 1,
    ) -> None:
        if self.stage is Stage.OVER:
            self.stage = Stage.NEW
            self.relapses = min(self.relapses + 1, _MOST_RELAPSES)
            self.count = 0
        if not self.count:
            self.first_at = now
            self.causes = []
        self.last_at = now
        self.count += times
        self.untold += times
        self.mended = False
        is_new = cause not in self.causes and len(self.causes) < _MOST_CAUSES
        if is_new:
            self.causes.append(cause)
        if is_new or not self.examples:
            self.examples.append(example())
        tell_at = now + settings.gather
        if not is_new:
            tell_at = max(tell_at, self.told_at + settings.repeat)
        self.tell_at = min(tell_at, self.tell_at or math.inf)

    def observe(self, settings: Notify, now: float, problem: str) -> None:
        """For a state, which lasts and is told once. One that has passed untold is not told."""
        if problem and not self.is_open:
            self.happen(settings, now, lambda: problem)
        elif problem:
            self.mended = False
        elif self.stage is Stage.NEW:
            self.count = 0
            self._clear_untold()
        elif not self.mended:
            self.mended = True
            self.last_at = now

    def well_at(self, settings: Notify) -> float:
        """Each relapse asks for a longer calm, so that what comes and goes makes few messages."""
        if self.kind is Kind.REJECTED:  # no good job says that a bad sender has been put right
            return self.last_at + settings.repeat
        if not self.mended:
            return math.inf
        calm: float = settings.gather * 10**self.relapses
        return self.last_at + min(calm, settings.repeat)

    def due_at(self, settings: Notify) -> float:
        """When there is something to tell."""
        if self.stage is Stage.TOLD:
            return min(self.tell_at or math.inf, self.well_at(settings))
        return self.tell_at or math.inf

    def told(self, now: float, is_well: bool) -> None:
        self.stage = Stage.OVER if is_well else Stage.TOLD
        self.told_at = now
        self._clear_untold()

    def _clear_untold(self) -> None:
        self.untold = 0
        self.examples = []
        self.tell_at = None

    def can_be_forgotten(self, settings: Notify, now: float) -> bool:
        if not self.is_open:
            return now > self.told_at + settings.repeat
        return self.tell_at is None and now > self.last_at + _FORGOTTEN_AFTER


class Message(Struct, omit_defaults=True):
    subject: str  # made only of the catalog's names
    body: str
    at: float
    is_good: bool = False
    mail: tuple[str, ...] = ()  # in place of `notify.mail`
    tries: int = 0
    delivered: list[str] = []  # the destinations that have it, and are not tried again
    problem: str = ""  # of the last try

    @property
    def pause(self) -> float:
        """Before the next try."""
        return float(min(2 ** min(self.tries, 10), 900))
