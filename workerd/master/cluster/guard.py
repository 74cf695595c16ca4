"""Lets the pools run jobs only under the lease that they were claimed in. It runs in the loop."""

from collections.abc import Callable
from functools import partial

from workerd.linux.fence import Fence
from workerd.master.channel import CommitResult
from workerd.master.cluster.lease import Lease
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.pools.dispatch import Dispatcher

_LOOK_PERIOD = 0.02


class LeaseGuard:
    def __init__(
        self, lease: Lease, fence: Fence, dispatcher: Dispatcher, loop: Loop, log: Log
    ) -> None:
        self._loop = loop
        self._lease = lease
        self._fence = fence
        self._dispatcher = dispatcher
        self._log = log
        self._number = 0  # of the lease that the pools' jobs were claimed in
        dispatcher.suspend()

    def check(self) -> None:
        if not self._dispatcher.suspended and self._lease.state.current_number() != self._number:
            self._log.error("the lease has lapsed; this host ends its jobs, for others to run")
            self._dispatcher.suspend()
            self._fence.set_pool_lease(0)

    def deliver(self, result: CommitResult) -> None:
        self.check()
        self._dispatcher.deliver(result)

    def disown(self, seqs: set[int], then: Callable[[], object]) -> None:
        """End the jobs that the store has forgotten giving to this host."""
        if seqs := self._still_held(seqs):
            self._log.warning(
                "the store has lost the claims of jobs; they are ended", jobs=len(seqs)
            )
            self._dispatcher.disown(seqs)
        self._when_gone(seqs, then)

    def _still_held(self, seqs: set[int]) -> set[int]:
        return seqs & {ticket.seq for ticket in self._dispatcher.tickets()}

    def _when_gone(self, seqs: set[int], then: Callable[[], object]) -> None:
        if self._still_held(seqs):
            self._loop.later(_LOOK_PERIOD, partial(self._when_gone, seqs, then))
        else:
            then()

    def resume(self, number: int) -> None:
        """It comes after every ticket of an earlier lease, so none of those can start."""
        self.check()
        if number == self._lease.state.current_number():
            self._fence.set_pool_lease(number)
            self._number = number
            self._dispatcher.resume()
