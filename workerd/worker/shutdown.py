"""End a worker as Python ends a program, but without waiting for a library's threads."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import sys
import threading
import weakref

from workerd.linux import libc, lifeline
from workerd.protocol.launch import python_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def spare_what_is_shared() -> None:
    """After a fork: a temporary folder that was made before it belongs to all the workers."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def run_exit_functions() -> None:
    for stop_executors in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        stop_executors()
    atexit._run_exitfuncs()
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            file.flush()
    libc.flush_c_streams()


def wait_for_background(lock: int | None) -> NoReturn:
    """The lifeline and the workers' lock go on covering what was left running."""
    for descriptor in (*lifeline.descriptors, lock):
        with contextlib.suppress(OSError, TypeError):
            os.set_inheritable(descriptor, True)  # type: ignore[arg-type]
    python, *rest = python_command("workerd.worker.background", ignore_environment=True)
    os.execv(python, [python, "-S", *rest])
