"""The server's processes that serve our connections, each known by its connection's label.

A backend that waits for a standby or behind a hung proxy does not notice that its client has gone.
"""

from contextlib import closing

from workerd.store.db.postgres.address import Address
from workerd.store.db.postgres.connection import Connection

_PATIENCE = 2.0
_AT_WORK = """
    SELECT 1 FROM pg_stat_activity
    WHERE application_name = ? AND wait_event_type IS DISTINCT FROM 'Client'
"""
_END_OTHERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = ? AND pid <> pg_backend_pid()
"""
# A pooler's idle backends keep the label of their last client, and are the pooler's to end.
_END_OTHERS_IN_A_TRANSACTION = f"{_END_OTHERS} AND xact_start IS NOT NULL"


def is_at_work(address: Address, label: str) -> bool:
    """Whether a silent backend is busy or held up, and not waiting for us. It takes a login."""
    with closing(Connection(address, "workerd probe", _PATIENCE)) as probe:
        return bool(probe.rows(_AT_WORK, label))


def end_earlier(connection: Connection, label: str) -> None:
    """End what is left of the connections that this one replaces, and so free their locks."""
    connection.rows(_END_OTHERS_IN_A_TRANSACTION if connection.pooled else _END_OTHERS, label)
