"""Lets the pools run jobs only under the lease that they were claimed in. It runs in the loop."""

from workerd.linux.fence import Fence
from workerd.master.channel import CommitResult
from workerd.master.cluster.lease import Lease
from workerd.master.monitoring.log import Log
from workerd.master.pools.dispatch import Dispatcher


class LeaseGuard:
    def __init__(self, lease: Lease, fence: Fence, dispatcher: Dispatcher, log: Log) -> None:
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

    def resume(self, number: int) -> None:
        """It comes after every ticket of an earlier lease, so none of those can start."""
        self.check()
        if number == self._lease.state.current_number():
            self._fence.set_pool_lease(number)
            self._number = number
            self._dispatcher.resume()
