"""Operate a daemon from outside: ask it things, or act on its store while it is down."""

import os
import socket
import time
from contextlib import closing
from typing import Any

from workerd.core.catalog import Catalog
from workerd.core.errors import NotRunning, WorkerdError
from workerd.linux.files import socket_path
from workerd.linux.locks import try_lock
from workerd.protocol import control, wire

_TIME_TO_START_OR_STOP = 15


def connect(state: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with socket_path(state, control.SOCKET) as path:
            connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            raise WorkerdError(
                f"you may not use {state}; run this as the daemon's user, as root, or as a member "
                "of the catalog's `operators`"
            ) from None
        raise NotRunning(f"workerd is not running on {state}") from None
    return connection


def ask(state: str, op: str, timeout: float | None = 60, /, **args: object) -> Any:
    with connect(state) as connection:
        connection.settimeout(timeout)
        try:
            connection.sendall(control.pack(control.Question(0, op, args)))
            if body := wire.receive_message(connection):
                return control.decode_answer(body).unwrap()
        except TimeoutError:
            raise WorkerdError(f"workerd did not answer within {timeout:g}s") from None
        except ConnectionError:
            pass
    raise NotRunning("workerd stopped before it answered")


def act(catalog: Catalog, op: str, **args: object) -> Any:
    """Run one of the store's actions: through the daemon, or under its lock if there is none."""
    deadline = time.monotonic() + _TIME_TO_START_OR_STOP
    while True:
        try:
            return ask(catalog.state, op, None, **args)
        except NotRunning:
            from workerd.account import become_owner_of_state

            become_owner_of_state(catalog)
            if catalog.store:  # which has a lock of its own
                return _act_alone(catalog, op, args)
            os.makedirs(catalog.state, 0o700, exist_ok=True)
            lock = try_lock(f"{catalog.state}/{control.PID_FILE}")
            if lock is not None:
                break
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)  # it is starting or stopping
    try:
        return _act_alone(catalog, op, args)
    finally:
        os.close(lock)


def _act_alone(catalog: Catalog, op: str, args: dict[str, object]) -> Any:
    from workerd.store import open_database
    from workerd.store.db.database import IfOlder
    from workerd.store.offline import act_alone

    # A migration would lock out the older daemons of other hosts, and forestall a backup.
    with closing(open_database(catalog, write=True, if_older=IfOlder.REFUSE)) as db:
        return act_alone(db, catalog, op, args)
