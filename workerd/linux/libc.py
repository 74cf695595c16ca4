"""The few system calls that Python's standard library lacks, in all builds or in some."""

import ctypes
import os

from workerd.linux import IS_LINUX
from workerd.linux.files import write_all

_libc = ctypes.CDLL(None, use_errno=True)
_quick = ctypes.PyDLL(None)  # for what follows every job: keeping the GIL halves the cost
_ANY_CHILD = os.WEXITED | os.WNOHANG | os.WNOWAIT
_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 8, 15, 36
_MFD_CLOEXEC = 1
_SYS_PIDFD_OPEN = 434  # the same on every common architecture; glibc names it only since 2.36
_CAPABILITY_VERSION_3, _CAP_LEASE = 0x20080522, 28


def call(name: str, *arguments: object) -> int:
    returned: int = getattr(_libc, name)(*arguments)
    if returned < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return returned


def memory_file(name: str, content: bytes = b"") -> int:
    """A file with no path, ready to be read from its start."""
    descriptor = call("memfd_create", name.encode(), _MFD_CLOEXEC)
    write_all(descriptor, content)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def exit_notice(pid: int) -> int:
    """A descriptor that becomes readable when the process has ended."""
    return call("syscall", *map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))


def flush_c_streams() -> None:
    """C code has buffers of its own, which Python's `flush` does not reach."""
    _quick.fflush(None)


def has_children() -> bool:
    """Python's own `waitid` says no by an exception, which takes three times as long."""
    return not _quick.waitid(os.P_ALL, 0, None, _ANY_CHILD)


def set_thread_name(name: str) -> None:
    """For the main thread, this is the name that `top` shows and `pgrep -x` matches."""
    call("prctl", _PR_SET_NAME, name.encode(), *map(ctypes.c_ulong, (0, 0, 0)))


def become_subreaper() -> None:
    """Orphaned descendants become this process's children, so none can slip away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def sync_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        call("syncfs", descriptor)
    finally:
        os.close(descriptor)


def _set_capabilities(mask: int) -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(mask, mask, 0))  # effective, permitted


def become_user(uid: int, gid: int, groups: list[int]) -> None:
    """Give up root. Only CAP_LEASE stays, to see whether a job file is still being written."""
    os.setgroups(groups)
    os.setgid(gid)
    _prctl(_PR_SET_KEEPCAPS, 1)
    os.setuid(uid)
    try:
        _set_capabilities(1 << _CAP_LEASE)
    except PermissionError:  # a container that was not given it
        _set_capabilities(0)
    _prctl(_PR_SET_KEEPCAPS, 0)
    _prctl(_PR_SET_DUMPABLE, 1)  # or /proc/self would still belong to root


def drop_capabilities() -> None:
    """Task code gets none of the daemon's."""
    if os.geteuid():
        _set_capabilities(0)


def _prctl(option: int, value: int) -> None:
    call("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


if not IS_LINUX:
    from workerd.linux import portable

    memory_file = portable.memory_file
    exit_notice = portable.exit_notice
    has_children = portable.has_children
    set_thread_name = become_subreaper = drop_capabilities = portable.do_without
