"""Tell a server that is away from one that refuses us. libpq gives no SQLSTATE for a login."""

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, Ping

from workerd.core.errors import StoreError, StoreUnreachable
from workerd.store.db.postgres.address import Address
from workerd.store.db.postgres.errors import LoginRefused, NotAskedForPassword, PasswordMissing


def check(address: Address) -> None:
    """Raise a kind of LoginRefused, or StoreUnreachable, unless some server lets us in."""
    # Standbys count: while a failover goes on, they are all that there is.
    conninfo = make_conninfo(**address.settings | {"target_session_attrs": "any"})
    is_up = PGconn.ping(conninfo.encode()) == Ping.OK
    try:
        psycopg.connect(conninfo).close()
    except psycopg.Error as error:
        kind = _kind_of_refusal(error) if is_up else StoreUnreachable
        raise kind(address.explain(str(error))) from None


def _kind_of_refusal(error: psycopg.Error) -> type[StoreError]:
    if error.pgconn is None:  # it timed out
        return StoreUnreachable
    if error.pgconn.needs_password:
        return PasswordMissing
    if error.pgconn.used_password:
        return LoginRefused
    return NotAskedForPassword
