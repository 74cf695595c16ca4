"""Start a Python process of the daemon's: a template, a trial or the web process."""

import os
import signal
from collections.abc import Mapping

from workerd.linux import libc
from workerd.protocol import wire

_RESETTABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def spawn(
    command: list[str],
    env: Mapping[str, str],
    descriptors: Mapping[str, int],
    setup: Mapping[str, object] | None = None,
) -> int:
    """The process finds `setup` on stdin, with the numbers of its `descriptors`."""
    stdin = libc.memory_file("setup", wire.dumps({**(setup or {}), "descriptors": descriptors}))
    try:
        return os.posix_spawn(
            command[0],
            command,
            env,
            file_actions=_handing_on(stdin, list(descriptors.values())),
            setsigdef=_RESETTABLE,
            setsigmask=(),
        )
    finally:
        os.close(stdin)


def _handing_on(stdin: int, descriptors: list[int]) -> list[tuple[int, ...]]:
    """Let the child, and only the child, inherit each descriptor under its own number.

    Duplicating one onto itself does that only since glibc 2.29, so each goes by way of 0.
    """
    actions: list[tuple[int, ...]] = []
    for descriptor in descriptors:
        actions.append((os.POSIX_SPAWN_DUP2, descriptor, 0))
        actions.append((os.POSIX_SPAWN_DUP2, 0, descriptor))
    actions.append((os.POSIX_SPAWN_DUP2, stdin, 0))
    return actions
