"""Whether another program keeps the daemon from writing its SQLite store."""

from contextlib import closing

import apsw


def is_locked(path: str) -> bool:
    """It asks for the write lock as the daemon does, and writes nothing."""
    try:
        with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # it may be damaged
            connection.set_busy_timeout(1000)
            connection.execute("BEGIN IMMEDIATE; ROLLBACK")
    except apsw.Error as error:
        return isinstance(error, apsw.BusyError)
    return False
