"""With `preload`, find what the app's import left that forked workers must not share."""

import contextlib
import os
import socket
import stat
import threading

from workerd.linux import processes
from workerd.linux.files import open_descriptors

_ADVICE = "make it in a function under @workerd.on_worker_start, or remove preload"


def open_sockets() -> set[int]:
    found = set()
    for descriptor in open_descriptors():
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                found.add(descriptor)
    return found


def problems(sockets_before: set[int]) -> list[str]:
    """Threads that C code started are not looked at: OpenBLAS and its like handle a fork."""
    main = threading.main_thread()
    left = [
        *map(_describe_socket, sorted(open_sockets() - sockets_before)),
        *(f'the thread "{each.name}"' for each in threading.enumerate() if each is not main),
        *(
            f'the child process "{name}" (pid {pid})'
            for pid in processes.children(os.getpid())
            if (name := processes.name_of(pid))
        ),
    ]
    return [
        f"importing the app left {each}, which workers cannot share; {_ADVICE}" for each in left
    ]


def _describe_socket(descriptor: int) -> str:
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        try:
            relation, address = "to", copy.getpeername()
        except OSError:
            relation, address = "on", copy.getsockname()
    if isinstance(address, tuple):
        return f"a socket {relation} {address[0]}:{address[1]}"
    if address:
        return f"a socket {relation} {os.fsdecode(address)!r}"
    return "a socket with no address, such as an event loop has"
