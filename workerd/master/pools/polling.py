"""Read a worker that has many short jobs at intervals, in place of waking at each of its frames."""

from workerd.master.loop import Loop, Timer
from workerd.master.pools.worker import Worker

PERIOD = 0.003
MANY_JOBS = 32


class Polling:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._workers: set[Worker] = set()
        self._timer: Timer | None = None

    def review(self, worker: Worker) -> None:
        """One that prints or reports progress is heard at once, or its pipe would fill."""
        is_polled = len(worker.jobs) >= MANY_JOBS and not worker.runs
        if is_polled and worker not in self._workers:
            self._workers.add(worker)
            worker.listen(to_each_frame=False)
            self._timer = self._timer or self._loop.later(PERIOD, self._poll)
        elif not is_polled and worker in self._workers:
            self._workers.remove(worker)
            worker.listen(to_each_frame=True)

    def _poll(self) -> None:
        self._timer = None
        for worker in list(self._workers):
            worker.read()
        if self._workers and not self._timer:
            self._timer = self._loop.later(PERIOD, self._poll)
