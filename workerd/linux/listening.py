"""Listen on a `HOST:PORT` of the catalog."""

import os
import socket


def bind(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=1024)


def cause_of(error: OSError) -> str:
    """Why `bind` failed, without the address that Python adds."""
    if error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return error.strerror or str(error)
