"""Run the daemon with shortcuts switched off, from outside the product.

`prefix(...)` gives the words to put before the command. Each switch is a function of this module,
or of `torture/launcher.py`.
"""

import math
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from tests.torture import launcher

_POOLS, _STORE = "workerd.master.pools.", "workerd.store."


def prefix(*switches):
    return [sys.executable, __file__, ",".join(switches)]


def no_polling():
    launcher.replace(_POOLS + "polling:MANY_JOBS", math.inf)


def no_lines():
    """A worker is given one job at a time."""
    launcher.replace(_POOLS + "feeder:_LINE_WEIGHT", 0)


def no_unrecorded_starts():
    """Every job is stored as running, at the least cost: in the commit of its outcome."""
    from workerd.core.attempt import ProgressReport

    def add_outcomes(outbox, outcomes):
        outbox._changes.reports += [ProgressReport(o.ticket, o.started, None) for o in outcomes]
        original(outbox, outcomes)

    original = launcher.replace(_POOLS + "outbox:Outbox.add_outcomes", add_outcomes)


def no_usual_length():
    """A job is stored as running after the same time, however long its task usually takes."""
    from workerd.master.pools.deadlines import SHORTEST_RUN

    def first_report_at(worker, ticket):
        run = worker.runs.get(ticket.seq)
        return (run.started if run else worker.since) + SHORTEST_RUN

    launcher.replace(_POOLS + "deadlines:_first_report_at", first_report_at)


def no_gathering():
    """Every outcome asks for a commit."""
    launcher.replace(_POOLS + "outbox:_LONGEST_WAIT", 0)


def no_steps_alone():
    """Every step of a workflow takes a whole transaction."""
    launcher.replace("workerd.master.writer.writer:Writer._store_steps_alone", lambda *_: False)


def no_plain_insert():
    launcher.replace(_STORE + "jobs.accept:is_plain", lambda _: False)


def no_plain_success():
    """Each job is loaded to be given its outcome."""

    def record(tx, outcomes):
        tx.load(each.ticket.seq for each in outcomes)
        original(tx, outcomes)

    original = launcher.replace(_STORE + "jobs.outcomes:record_outcomes", record)


def no_bundles():
    launcher.replace(_STORE + "jobs.ready_queue:BUNDLE", 1)


def no_long_inserts():
    launcher.replace(_STORE + "db.sqlite:_ROWS_A_STATEMENT", (1,))


def no_skipped_columns():
    launcher.replace(_STORE + "db.rows:_MANY", math.inf)


def counted(file):
    """Not a shortcut: note in `file` what the shortcuts save, one line each time."""
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def count(target, name, times=lambda *_: 1):
        def wrapper(original, *args, **named):
            answer = original(*args, **named)
            os.write(descriptor, f"{name}\n".encode() * times(answer, *args))
            return answer

        launcher.wrap(target, wrapper)

    def inserts(_answer, _db, sql, _parameters):
        return int(sql.startswith("INSERT") and " INTO jobs" in sql)

    def entries(_answer, _db, table, _names, rows, *_):
        return len(rows) if table == "line" else 0

    def empty_columns(_answer, _db, table, names, rows, *_):
        if table != "jobs":
            return 0
        return sum(set(column) == {None} for column in zip(*rows, strict=True))

    def listen(original, connection, read):
        def woken():
            if len(read.__self__.jobs) >= 50 and not read.__self__.runs:
                os.write(descriptor, b"wake-up by a busy worker\n")
            read()

        original(connection, read and woken)

    launcher.wrap(_POOLS + "connection:Connection.listen", listen)
    count(_POOLS + "connection:Connection.send_jobs", "message")
    count(_STORE + "jobs.outcomes:record_reports", "running", lambda _, _tx, some: len(some))
    count(_STORE + "jobs.outcomes:_conclude", "load")
    count(_STORE + "jobs.transaction:Transaction.close", "whole transaction")
    count(_STORE + "db.sqlite:Sqlite._execute", "insert", inserts)
    count(_STORE + "db.sqlite:Sqlite.insert", "entry", entries)
    count(_STORE + "db.sqlite:Sqlite.insert", "empty column", empty_columns)
    count(_STORE + "jobs.transaction:Transaction.move", "move")


if __name__ == "__main__":
    from workerd.cli import main

    for switch in filter(None, sys.argv[1].split(",")):
        name, *arguments = switch.split(":")
        (globals().get(name) or getattr(launcher, name))(*arguments)
    sys.exit(main(sys.argv[sys.argv.index("workerd") + 1 :]))
