"""The process that makes one try at one message, and reports on each destination as it goes."""

import marshal
import os
import signal
import sys

import msgspec

from workerd.core.alerts import Message
from workerd.core.catalog import Notify
from workerd.linux import libc, processes
from workerd.linux.title import set_title
from workerd.notify import deliver

_LONGEST_LIFE = 60
_TIME_TO_DELIVER = 5


def main() -> None:
    signal.alarm(_LONGEST_LIFE)
    set_title("workerd: notify")
    libc.drop_capabilities()
    libc.become_subreaper()
    setup = marshal.loads(sys.stdin.buffer.read())
    report = setup["descriptors"]["report"]
    settings = msgspec.convert(setup["notify"], Notify)
    for destination, problem in deliver(settings, msgspec.convert(setup["message"], Message)):
        line = msgspec.json.encode([destination.key if destination else "", problem])
        os.write(report, line + b"\n")
    # sendmail may leave a process to deliver the mail. A stop would end that, and the mail would
    # then lie in the server's queue until its next run.
    processes.wait_for_children(_TIME_TO_DELIVER)
