"""Start the daemon in the background, and return once it is ready."""

import contextlib
import json
import os
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from workerd.cli.errors import report
from workerd.config.find import find_catalog
from workerd.core.errors import WorkerdError, printable

_DIED = json.dumps([1, "workerd died as it started", []])


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> int:
    file = find_catalog(args.config)
    for descriptor in range(3):  # a closed one would be reused, then redirected
        if not os.path.exists(f"/proc/self/fd/{descriptor}"):
            os.open(os.devnull, os.O_RDWR)
    ours, theirs = os.pipe()
    # python-daemon's launcher exits 0 at once, so this process stays to hear how the start went.
    if not (launcher := os.fork()):
        _be_the_daemon(file, theirs)
    os.close(theirs)
    os.waitpid(launcher, 0)
    with open(ours) as pipe:
        status, text, problems = json.loads(pipe.readline() or _DIED)
        if status:
            pipe.read()  # until it has gone, with its ports and locks
    if status:
        error = WorkerdError(text)
        error.exit_status = status
        raise error
    print(text, flush=True)
    if problems:
        warning = "Some tasks cannot run. Their jobs wait until this is mended:"
        print(warning, *map(printable, problems), sep="\n  ", file=sys.stderr)
    return 0


def _be_the_daemon(file: str, launcher: int) -> NoReturn:
    has_told = False

    def tell(status: int, text: str, problems: Sequence[str] = ()) -> None:
        nonlocal has_told
        if has_told:
            return
        has_told = True
        # After a failure, it is the exit that closes the pipe.
        with contextlib.suppress(BrokenPipeError), open(launcher, "w", closefd=not status) as pipe:
            print(json.dumps([status, text, problems]), file=pipe)

    status = 1
    try:
        from daemon import DaemonContext

        from workerd.master import daemon

        DaemonContext(
            detach_process=True,
            umask=0o022,
            files_preserve=[launcher],
            signal_map={},
            prevent_core=False,
        ).open()
        daemon.run(file, True, partial(tell, 0, f"workerd is ready, as pid {os.getpid()}"))
        status = 0
    except (WorkerdError, OSError) as error:
        status = report(error)
        tell(status, str(error))
    except BaseException:
        traceback.print_exc()
        tell(1, traceback.format_exc())
    finally:
        os._exit(status)
