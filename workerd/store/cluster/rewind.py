"""Put a host's row right after a failover has lost some of its commits.

What it held after its last commit is what its pools have, or have just reported on.
"""

from workerd.store.jobs import outcomes
from workerd.store.jobs.hosts import Host
from workerd.store.jobs.transaction import Transaction

_CAUSE = "its outcome was lost in a failover of the database"


def unknown_to_store(stored: Host, committed: Host) -> set[int]:
    """The jobs that the pools may have, but no longer have a right to."""
    return {seq for seqs in _held_only_by(committed, stored).values() for seq in seqs}


def take_back_ended(tx: Transaction, committed: Host) -> int:
    """Treat as interrupted what only the store takes this host to have. Returns how many."""
    host = tx.host
    ended = Host(held=_held_only_by(host, committed))
    jobs = [(queue, seq) for queue, held in ended.held.items() for seq in held]
    ended.running = {seq: host.running[seq] for _, seq in jobs if seq in host.running}
    ended.cancelling = set(host.cancelling)
    ended.withdrawing = set(host.withdrawing)
    for queue, seq in jobs:
        host.let_go(queue, seq)
    for seq in host.background.keys() - committed.background.keys():
        ended.background[seq] = host.background.pop(seq)
        host.cancelling_background.discard(seq)
    outcomes.recover(tx, ended, _CAUSE)
    return len(jobs)


def _held_only_by(one: Host, other: Host) -> dict[str, dict[int, int]]:
    return {
        queue: dict(held.items() - other.held.get(queue, {}).items())
        for queue, held in one.held.items()
    }
