"""Choose the new files that need not wait for those before them in `incoming/`.

Only a small file can go ahead, and only if none of its jobs is tied to earlier ones.
"""

import os
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workerd.core.job import Job
from workerd.core.request import Request
from workerd.core.split import WINDOW, Splitter, lone_job
from workerd.core.validate import Validator
from workerd.spool.pickup import OPEN_FLAGS
from workerd.spool.ties import ties_of
from workerd.spool.watch import Arrival, Watcher

# For one transaction. More files are examined than a producer can drop while one is stored.
_MOST_EXAMINED = 8192
_MOST_BYTES = 1 << 20
_MOST_URGENT = 64

_SAMPLE = 1024  # of the backlog's jobs, to tell what is usual in it


class _Candidate(NamedTuple):
    name: bytes
    how: Arrival
    requests: list[Request]
    kinds: list[Job]  # a good job for each task, queue and priority among them

    def is_tied(self, validator: Validator) -> bool:
        return bool(ties_of(self.requests, validator.locking_tasks))


class LookAhead:
    def __init__(self, folder: bytes, watcher: Watcher) -> None:
        self._folder = folder
        self._watcher = watcher
        self._sample: deque[tuple[str, int]] = deque(maxlen=_SAMPLE)  # queues and priorities

    def observe(self, jobs: Iterable[Job]) -> None:
        """These jobs are being stored."""
        if self._watcher.is_empty:
            self._sample.clear()
        else:
            self._sample.extend((job.queue, job.priority) for job in jobs)

    def choose(self, validator: Validator) -> Iterator[tuple[bytes, Arrival]]:
        """The watcher forgets each name as it is given."""
        names = self._watcher.unexamined
        chosen: list[_Candidate] = []
        if names and self._watcher.is_settling:
            examined = self._examine(names, validator)
            chosen = [each for each in examined if not each.is_tied(validator)]
        elif names and self._sample:
            newest_first = self._examine(reversed(names), validator)
            chosen = self._urgent(newest_first[::-1], validator)
        for each in chosen:
            self._watcher.forget(each.name)
            yield each.name, each.how

    def _examine(self, names: Iterable[bytes], validator: Validator) -> list[_Candidate]:
        """Those of the first names that have a good job. No name is examined twice."""
        unexamined = self._watcher.unexamined
        now = time.monotonic()
        examined: list[_Candidate] = []
        size = 0
        for name in names:
            how, due = unexamined[name]
            if due > now:
                continue
            data = self._content(name)
            size += len(data)
            requests = _requests_in(data)
            examined.append(_Candidate(name, how, requests, _kinds_of(requests, validator)))
            if len(examined) == _MOST_EXAMINED or size >= _MOST_BYTES:
                break
        for each in examined:
            del unexamined[each.name]
        return [each for each in examined if each.kinds]

    def _content(self, name: bytes) -> bytes:
        """Nothing if it cannot be read, which will be dealt with when its turn comes."""
        try:
            descriptor = os.open(self._folder + name, OPEN_FLAGS)
            try:
                return os.pread(descriptor, WINDOW + 1, 0)
            finally:
                os.close(descriptor)
        except OSError:
            return b""

    def _urgent(self, candidates: list[_Candidate], validator: Validator) -> list[_Candidate]:
        """Those with a job that would not wait for the backlog's jobs if all were stored."""
        counts = Counter(self._sample)
        half_the_mean = len(self._sample) / len(counts) / 2
        usual_priority = {
            queue: priority
            for (queue, priority), count in sorted(counts.items())
            if count >= half_the_mean
        }

        def is_urgent(job: Job) -> bool:
            return job.queue not in usual_priority or job.priority > usual_priority[job.queue]

        urgent = [each for each in candidates if any(map(is_urgent, each.kinds))]
        urgent = [each for each in urgent if not each.is_tied(validator)]
        urgent.sort(key=lambda each: max(job.priority for job in each.kinds), reverse=True)
        return urgent[:_MOST_URGENT]


def _requests_in(data: bytes) -> list[Request]:
    """A file that is too large to go ahead gives none."""
    if len(data) > WINDOW:
        return []
    lone = lone_job(data)
    pieces = [lone] if lone else Splitter.of(data, WINDOW).pieces()
    return [each for piece in pieces for each in piece.requests if isinstance(each, Request)]


def _kinds_of(requests: list[Request], validator: Validator) -> list[Job]:
    """To check every job here would take as long again as to take it in."""
    try:
        kinds = {(each.task, each.queue, each.priority): each for each in requests}
        results = [validator.job(request, "", "", 0.0) for request in kinds.values()]
    except Exception:  # whatever is wrong is reported when the file's turn comes
        return []
    return [each for each in results if isinstance(each, Job)]
