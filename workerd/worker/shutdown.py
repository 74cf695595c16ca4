"""End a worker as Python ends a program, but without waiting for a library's threads."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import weakref

from workerd.linux import libc, lifeline
from workerd.linux.files import flush_open_files, open_descriptors
from workerd.protocol.launch import python_command
from workerd.worker.failures import format_traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def skip_inherited_finalizers() -> None:
    """After a fork: a temporary folder that was made before it belongs to all the workers."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def run_exit_functions() -> None:
    for stop_executors in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        stop_executors()
    atexit._run_exitfuncs()
    flush_open_files()
    for file in (sys.stdout, sys.stderr):  # made before the template froze its objects
        with contextlib.suppress(Exception):
            file.flush()
    libc.flush_c_streams()


def exit_fork(error: BaseException | None = None) -> NoReturn:
    """End a child that the task forked and that came back to workerd, with Python's status."""
    status = 0 if error is None else 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = error.code or 0
        elif error is not None:
            print(format_traceback(error) or repr(error), file=sys.stderr)
        sys.stdout.flush()
    finally:
        os._exit(status & 0xFF)


def exit_like(code: int) -> NoReturn:
    """End as a child did: with its status, or by its signal."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the child's core is the one to keep
        with contextlib.suppress(OSError):  # KILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code & 0xFF)


def wait_for_processes(helpers: list[int], lock: int | None) -> NoReturn:
    """The lifeline and the workers' lock go on covering what was left running."""
    kept = {0, 1, 2, lock, *lifeline.descriptors}
    for descriptor in open_descriptors():
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, descriptor in kept)
    python, *rest = python_command("workerd.worker.background", ignore_environment=True)
    # A deploy may have removed the virtualenv by now.
    program = python if os.path.exists(python) else os.path.realpath("/proc/self/exe")
    os.execv(program, [program, "-S", *rest, *map(str, helpers)])
