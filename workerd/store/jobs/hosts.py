"""What each daemon holds. Slot use is counted from this, so no crash can leak a slot."""

from collections import Counter

import msgspec
from msgspec import Struct

from workerd.core.attempt import Ticket
from workerd.scheduling.slots import slots_in_use
from workerd.store.db.database import Database

_BUSY_OR_OWN = "SELECT home, holdings FROM hosts WHERE busy = 1 OR home = ?"
_REPLACE = "ON CONFLICT (home) DO UPDATE SET busy = excluded.busy, holdings = excluded.holdings"


class Host(Struct, omit_defaults=True):
    """One row a daemon, rewritten by each of its commits: a claim costs no write for each job."""

    name: str = ""
    held: dict[str, dict[int, int]] = {}  # by queue, then by job: its ticket's token
    slots: dict[str, int] = {}  # by queue: how many of its slots the held jobs share
    tenants: dict[str, dict[int, str]] = {}  # as `held`, for jobs that take a tenant's slot
    running: dict[int, bool] = {}  # held jobs stored as running; True if never to start twice
    cancelling: set[int] = set()
    recalled: set[int] = set()  # their tickets are out of date: see `Transaction.recall`
    withdrawing: set[int] = set()  # recalled, and cancelled if they turn out not to have started
    merged_into: set[int] = set()  # jobs were merged into these, which may have started by then
    background: dict[int, set[int]] = {}  # by job: the attempts whose processes run on here
    cancelling_background: set[int] = set()
    bookmarks: str = ""  # how far its spool's claimed files are stored

    def holds(self, ticket: Ticket) -> bool:
        held = self.held.get(ticket.queue)
        return held is not None and held.get(ticket.seq) == ticket.token

    def slots_in_use(self, queue: str) -> int:
        return slots_in_use(len(self.held.get(queue, ())), self.slots.get(queue))

    def tenants_still_held(self, queue: str) -> dict[int, str]:
        held = self.held.get(queue, {})
        return {seq: tenant for seq, tenant in self.tenants.get(queue, {}).items() if seq in held}

    def let_go(self, queue: str, seq: int) -> None:
        del self.held[queue][seq]
        self.running.pop(seq, None)
        self.cancelling.discard(seq)
        self.recalled.discard(seq)
        self.withdrawing.discard(seq)
        self.merged_into.discard(seq)


_decode = msgspec.json.Decoder(Host).decode


class Hosts:
    def __init__(self, db: Database, host_id: str = "") -> None:
        """Those that hold jobs, and `host_id`. Others may be long gone, and many."""
        self._db = db
        self._stored = dict(db.usual_rows("hosts", _BUSY_OR_OWN, host_id))
        self.by_id = {host_id: _decode(text) for host_id, text in self._stored.items()}

    def holder(self, queue: str, seq: int) -> Host | None:
        for host in self.by_id.values():
            if seq in host.held.get(queue, ()):
                return host
        return None

    def in_use(self, queue: str) -> int:
        return sum(host.slots_in_use(queue) for host in self.by_id.values())

    def in_use_by_tenant(self, queue: str) -> Counter[str]:
        return Counter(
            tenant
            for host in self.by_id.values()
            for tenant in host.tenants_still_held(queue).values()
        )

    def save(self) -> None:
        changed = []
        for host_id, host in self.by_id.items():
            host.held = {queue: held for queue, held in host.held.items() if held}
            host.slots = {queue: n for queue, n in host.slots.items() if queue in host.held}
            host.tenants = {q: host.tenants_still_held(q) for q in host.tenants if q in host.held}
            text = msgspec.json.encode(host).decode()
            if text != self._stored.get(host_id):
                changed.append((host_id, int(bool(host.held or host.background)), text))
        self._db.insert("hosts", ("home", "busy", "holdings"), changed, on_conflict=_REPLACE)
