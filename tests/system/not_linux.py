"""Makes a Python look as it does on a Unix that is not Linux. A `.pth` file imports this."""

import errno
import fcntl
import os
import select
import signal
import socket
import sys
import sysconfig
import time

LINUX_ONLY = {
    fcntl: ("F_SETSIG", "F_SETPIPE_SZ", "F_GETPIPE_SZ", "F_SETLEASE", "F_GETLEASE", "F_ADD_SEALS"),
    os: (
        *("O_PATH", "O_TMPFILE", "O_NOATIME", "pipe2", "eventfd", "memfd_create"),
        *("getxattr", "setxattr", "listxattr", "pidfd_open", "waitid", "sched_", "splice"),
        *("fdatasync", "posix_fa", "getres", "setres", "copy_file_range", "unshare"),
    ),
    select: ("epoll", "EPOLL"),
    signal: ("pidfd_", "sigtimedwait", "sigwaitinfo", "SIGRT"),
    socket: ("SO_PEERCRED", "SO_PASSCRED", "SOCK_CLOEXEC", "SOCK_NONBLOCK", "MSG_CMSG_CLOEXEC"),
    time: ("CLOCK_BOOTTIME", "pthread_getcpuclockid"),
}
IN_LINUXS_LIBC = ("prctl", "syscall", "memfd_", "inotify_", "capset", "syncfs")


def refuse(event, args):
    if event == "ctypes.dlsym" and str(args[1]).startswith(IN_LINUXS_LIBC):
        raise AttributeError(f"symbol not found: {args[1]}")
    if event in ("open", "os.listdir", "os.scandir") and str(args[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args[0])


sysconfig.get_config_vars()  # which are in a file that is named for the real platform
sys.platform = "freebsd14"
sys.addaudithook(refuse)
for module, prefixes in LINUX_ONLY.items():
    for name in [name for name in dir(module) if name.startswith(prefixes)]:
        delattr(module, name)
        if name in getattr(module, "__all__", ()):
            module.__all__.remove(name)
