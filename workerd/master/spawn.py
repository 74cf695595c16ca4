"""Start a process that runs task code: a template, or a trial."""

import marshal
import os
import signal
import sys

import msgspec

import workerd
from workerd.core.catalog import Catalog, Task
from workerd.linux.files import write_all

_HOME = os.path.dirname(os.path.dirname(workerd.__file__))
_RESETTABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def spawn(
    module: str, catalog: Catalog, env: dict[str, str], descriptors: list[int], **setup: object
) -> int:
    """Run `module`'s main() in a fresh Python, which reads its setup from stdin."""
    plain = msgspec.to_builtins(catalog)
    plain |= {"store": "", "blank_task": msgspec.to_builtins(Task())}  # the URL may hold a password
    stdin = os.memfd_create("setup")
    try:
        write_all(stdin, marshal.dumps({**setup, "catalog": plain, "descriptors": descriptors}))  # type: ignore[arg-type, unused-ignore]
        os.lseek(stdin, 0, os.SEEK_SET)
        code = f"import sys; sys.path.append({_HOME!r}); from {module} import main; main()"
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-c", code],
            env,
            file_actions=_handing_on(stdin, descriptors),
            setsid=True,
            setsigdef=_RESETTABLE,
            setsigmask=(),
        )
    finally:
        os.close(stdin)


def _handing_on(stdin: int, descriptors: list[int]) -> list[tuple[int, ...]]:
    """Let the child, and only the child, inherit each descriptor under its own number.

    Duplicating one onto itself does that only since glibc 2.29, so each goes by way of 0.
    """
    pairs = [pair for each in descriptors for pair in ((each, 0), (0, each))]
    return [(os.POSIX_SPAWN_DUP2, *pair) for pair in (*pairs, (stdin, 0))]
