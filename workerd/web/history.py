"""The last hour of the master's totals, which the charts are drawn from."""

import asyncio
import contextlib
import itertools
import time
from collections import deque

import msgspec
from msgspec import msgpack

from workerd.core.activity import Activity, Totals, activity_between
from workerd.core.errors import NotRunning
from workerd.web.link import Link

PERIOD = 2
LONGEST_SPAN = 3600
_MOST_POINTS = 150
_decode = msgpack.Decoder(Totals).decode


class Point(Activity):
    """`at` is the end of the interval, in Unix seconds."""

    at: float


class History:
    def __init__(self) -> None:
        # Encoded, since an hour of them would take tens of megabytes as objects.
        self._readings: deque[bytes] = deque(maxlen=LONGEST_SPAN // PERIOD + 1)
        self._taken = 0

    async def record(self, link: Link) -> None:
        with contextlib.suppress(NotRunning):
            while True:
                self._readings.append(msgpack.encode(await link.ask("activity")))
                self._taken += 1
                await asyncio.sleep(PERIOD)

    def points(self, span: float) -> list[Point]:
        """Oldest first. Intervals keep their edges from call to call, so charts do not shimmer."""
        stride = max(round(span / PERIOD / _MOST_POINTS), 1)
        offset = time.time() - time.monotonic()
        start = time.monotonic() - span
        numbered = enumerate(self._readings, self._taken - len(self._readings))
        kept = [each for number, each in numbered if number % stride == 0]
        most = int(span / PERIOD / stride) + 3  # readings are at least PERIOD apart
        edges = map(_decode, kept[-most:])
        return [
            Point(**msgspec.structs.asdict(activity_between(a, b)), at=round(b.at + offset, 1))
            for a, b in itertools.pairwise(edges)
            if b.at >= start - stride * PERIOD  # so that the line reaches the chart's edge
        ]
