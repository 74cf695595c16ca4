"""What the writer sleeps on."""

import os
import select
from enum import Enum, auto

from workerd.master.channel import Channel

_LONGEST_SLEEP = 3600


class Cause(Enum):
    BELL = auto()
    STEPS = auto()  # running jobs have steps to store
    FILES = auto()  # something has happened in `incoming/`


class Wakeups:
    def __init__(self, channel: Channel, file_events: int | None) -> None:
        self._causes = {channel.bell: Cause.BELL, channel.step_bell: Cause.STEPS}
        self._bells = select.poll()
        self._all = select.poll()
        for bell in self._causes:
            self._bells.register(bell, select.POLLIN)
            self._all.register(bell, select.POLLIN)
        if file_events is not None:
            self._causes[file_events] = Cause.FILES
            self._all.register(file_events, select.POLLIN)

    def wait(self, seconds: float, for_files: bool = True) -> list[Cause]:
        """Empty if the time ran out. A bell is told once; file events, until they are read."""
        poll = self._all if for_files else self._bells
        causes = []
        for descriptor, _ in poll.poll(min(max(seconds, 0), _LONGEST_SLEEP) * 1000):
            causes.append(self._causes[descriptor])
            if causes[-1] is not Cause.FILES:
                os.eventfd_read(descriptor)
        return causes
