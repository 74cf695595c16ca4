"""Let the packaged service run each pool as the pool's `user`. Restarts it, if it runs."""

import contextlib
import os
import subprocess
from argparse import ArgumentParser, Namespace

from workerd.config.find import ALLOW_USERS_DROP_IN
from workerd.core.errors import WorkerdError

_SETTINGS = "/usr/share/workerd/allow-users.conf"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--undo", action="store_true", help="make the service unprivileged again")


def run(args: Namespace) -> int:
    if not (os.path.exists(_SETTINGS) and os.path.isdir("/run/systemd/system")):
        raise WorkerdError(
            "this is for the package under systemd; any other daemon allows users once root "
            "starts it with a catalog that has `user:`"
        )
    if os.geteuid():
        raise WorkerdError("only root can change the service")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(ALLOW_USERS_DROP_IN)
    if not args.undo:
        os.makedirs(os.path.dirname(ALLOW_USERS_DROP_IN), exist_ok=True)
        os.symlink(_SETTINGS, ALLOW_USERS_DROP_IN)
    for words in (["daemon-reload"], ["try-restart", "workerd.service"]):
        if subprocess.run(["systemctl", *words]).returncode:
            raise WorkerdError("the service did not restart; `systemctl status workerd` says why")
    print("every pool runs as the daemon's user" if args.undo else "a pool may now have a `user`")
    return 0
