"""Run the command with one thing wrong, so that the product needs no hooks for tests.

`prefix(...)` gives the words to put before the command. Each fault is a function of this module,
with its arguments after colons.
"""

import errno
import itertools
import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from random import Random

_STORE, _MASTER, _SPOOL = "workerd.store.", "workerd.master.", "workerd.spool."


def _starts_once(dispatcher, result):
    return result.claim and any(ticket.task == "once" for ticket in result.claim.tickets)


# Each step of a job's way: the function, whether to die after it, and which calls count.
STEPS = {
    "claimed": (_SPOOL + "pickup:_is_undisturbed", False, None),
    "claim synced": (_MASTER + "writer.file_batch:FileBatch.store", False, None),
    "bad jobs noted": (_SPOOL + "journal:write", True, None),
    "before commit": (_STORE + "jobs.transaction:Transaction.close", True, lambda tx: tx.accepted),
    "after commit": (
        _MASTER + "writer.intake:Intake.committed",
        False,
        lambda intake: intake._state.name == "STORING",
    ),
    "between unlinks": ("os:unlink", True, lambda path: b"/.claimed/" in os.fsencode(path)),
    "reason written": (_SPOOL + "rejected:explain", True, None),
    "bad jobs copied": (_SPOOL + "rejected:keep_parts", True, None),
    "before dispatch": (_MASTER + "pools.worker:Worker.send", False, None),
    "stored as running": (_MASTER + "pools.dispatch:Dispatcher.deliver", False, _starts_once),
    "dispatched": (_MASTER + "pools.worker:Worker.send", True, None),
    "outcome heard": (_MASTER + "pools.dispatch:Dispatcher.on_outcomes", True, None),
    "outcome written": (_STORE + "jobs.outcomes:record_outcomes", True, lambda _, some: some),
    "before reply": (_SPOOL + "replies:ReplyFolder.write_record", False, None),
}


def prefix(*faults):
    return [sys.executable, __file__, ",".join(faults)]


def replace(target, value):
    """Returns the old value of `module:name`. Fails if there is none, so no stale name passes."""
    module, _, path = target.partition(":")
    owner, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner}")
    original = getattr(owner, name)
    setattr(owner, name, value)
    return original


def wrap(target, wrapper):
    """Have `wrapper(original, *args)` called in place of `module:name`."""
    original = replace(target, lambda *args, **named: wrapper(original, *args, **named))


def die(step, nth):
    target, after, counts = STEPS[step]
    calls = itertools.count(1)

    def wrapper(original, *args, **named):
        if (counts and not counts(*args)) or next(calls) < int(nth):
            return original(*args, **named)
        if after:
            original(*args, **named)
        return os.kill(os.getpid(), signal.SIGKILL)

    wrap(target, wrapper)


def misreport(trigger):
    """While the file exists, a commit that claims jobs goes through but reports an error."""
    from workerd.core.errors import StoreError

    claimed = []

    def claim(original, *args):
        made = original(*args)
        claimed[:] = made.tickets
        return made

    def execute(original, db, sql, parameters):
        answer = original(db, sql, parameters)
        if sql == "COMMIT" and db._write and claimed and os.path.exists(trigger):
            claimed.clear()
            os.unlink(trigger)
            raise StoreError("disk I/O error")
        return answer

    wrap(_STORE + "jobs.claim:Claimer.claim", claim)
    wrap(_STORE + "db.sqlite:Sqlite._execute", execute)


def slow_claims(seconds):
    """As on a busy machine, much happens while a claim is made, and while it is on its way."""

    def late(original, *args):
        time.sleep(float(seconds))
        return original(*args)

    wrap(_MASTER + "channel:Channel.demand", late)
    wrap(_STORE + "jobs.claim:Claimer.claim", late)


def refuse_new_jobs(trigger):
    """While the file exists, a transaction that stores a new job fails. Others go through."""
    from workerd.core.errors import StoreError

    def close(original, tx):
        if tx.accepted and os.path.exists(trigger):
            raise StoreError("database or disk is full")
        original(tx)

    wrap(_STORE + "jobs.transaction:Transaction.close", close)


def first_look_fails():
    """The file thread's first look at each claimed file ends in an I/O error."""
    seen = set()

    def lstat(original, path, **named):
        is_ours = threading.current_thread().name == "file_thread"
        if is_ours and b"/.claimed/" in os.fsencode(path) and path not in seen:
            seen.add(path)
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return original(path, **named)

    wrap("os:lstat", lstat)


def falter(trigger, seed):
    """While the file exists, calls to the store and the spool fail now and then."""
    from workerd.core.errors import StoreError

    random = Random(seed)

    def unlucky(odds):
        at_work = threading.current_thread().name in ("writer", "file_thread")
        return at_work and random.random() < odds and os.path.exists(trigger)

    def execute(original, db, sql, parameters):
        if unlucky(0.01 if sql == "COMMIT" else 0.001):
            raise StoreError("disk I/O error")
        answer = original(db, sql, parameters)
        if sql == "COMMIT" and unlucky(0.03):
            raise StoreError("disk I/O error, though it went through")
        return answer

    def call(original, *args, **named):
        if unlucky(0.003):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return original(*args, **named)

    wrap(_STORE + "db.sqlite:Sqlite._execute", execute)
    for name in ("open", "rename", "unlink", "fsync", "lstat", "read", "scandir", "listdir"):
        wrap(f"os:{name}", call)
    # A shorter pause after each, so that more of them fit into a test.
    pkgutil.resolve_name(_MASTER + "writer.intake")._PAUSE = 0.01


def choke(word):
    """A fault of workerd's own: storing any job whose id holds `word` raises."""

    def accept(original, tx, jobs, *rest):
        refused = original(tx, jobs, *rest)
        if any(word in job.id for job in jobs):
            raise KeyError(word)
        return refused

    wrap(_STORE + "submit:accept", accept)


def die_queuing(id):
    """As if queuing this job for its retry took all memory."""

    def make_move(original, tx, job, move, **named):
        if job.id == id and job.state == "scheduled" and move.name == "QUEUE":
            os.kill(os.getpid(), signal.SIGKILL)
        original(tx, job, move, **named)

    wrap(_STORE + "jobs.transaction:Transaction.move", make_move)


def settle(seconds):
    """A file that was written in place waits this long."""
    for module in ("watch", "pickup"):
        pkgutil.resolve_name(_SPOOL + module).SETTLE = float(seconds)


def misjudge(word):
    """A fault of workerd's own: checking any job whose id holds `word` raises."""

    def job(original, validator, request, *rest):
        if word in str(request.id):
            raise KeyError(word)
        return original(validator, request, *rest)

    wrap("workerd.core.validate:Validator.job", job)


def no_files_in_transactions():
    """Exit if the writer opens, reads or syncs a file, or parses a job, in a transaction."""
    inside = threading.local()

    def transact(original, *args):
        inside.transaction = True
        try:
            return original(*args)
        finally:
            inside.transaction = False

    def call(original, *args, **named):
        if getattr(inside, "transaction", False):
            traceback.print_stack()
            os._exit(9)
        return original(*args, **named)

    wrap(_MASTER + "writer.writer:Writer._transact", transact)
    for name in ("open", "read", "pread", "fsync", "rename", "scandir", "listdir"):
        wrap(f"os:{name}", call)
    wrap(_SPOOL + "reading:Reading.next_portion", call)
    wrap("workerd.core.validate:Validator.job", call)


def no_leases():
    """As for files of other users, when the daemon lacks CAP_LEASE."""
    wrap(_SPOOL + "pickup:Pickup._leases_work", lambda *_: False)


def impatient(seconds):
    """Health judges progress in this time."""
    pkgutil.resolve_name(_MASTER + "health.stalls").PATIENCE = float(seconds)
    pkgutil.resolve_name(_MASTER + "health.streaks").QUIET = float(seconds)


# Stalls: each lasts while its file exists.


def _skip(target, trigger, instead=None):
    wrap(target, lambda original, *args: instead if os.path.exists(trigger) else original(*args))


def claim_nothing(trigger):
    _skip(_STORE + "jobs.ready_queue:open_lanes", trigger, [])


def feed_nothing(trigger):
    _skip(_MASTER + "pools.feeder:Feeder.feed", trigger)


def never_grow(trigger):
    _skip(_MASTER + "pools.pool:Pool.grow", trigger)


def lose_claims(trigger):
    """The dispatcher never hears of the next jobs that are claimed. It removes the file."""

    def deliver(original, dispatcher, result):
        if result.claim and result.claim.tickets and os.path.exists(trigger):
            os.unlink(trigger)
            result.claim.tickets = []
            dispatcher._outbox.count_delivery()  # or nothing more would be claimed
        original(dispatcher, result)

    wrap(_MASTER + "pools.dispatch:Dispatcher.deliver", deliver)


# Mutations: each takes out one safeguard, and some test must notice.


def no_fsync():
    def open_unsynced(original, db, *args):
        original(db, *args)
        db._connection.pragma("synchronous", "off")

    wrap(_STORE + "db.sqlite:Sqlite._open", open_unsynced)


def no_claim():
    """A file stays in incoming/ until its jobs are stored."""
    sources = {}

    def rename(original, source, target):
        if b"/.claimed/" not in os.fsencode(target) or b"/kept/" in os.fsencode(target):
            return original(source, target)
        sources[target] = source
        return os.link(source, target)

    def retire(original, files):
        for file in files:
            Path(os.fsdecode(sources.pop(file.path))).unlink(missing_ok=True)
        original(files)

    def forget(original, folder):
        for file in original(folder):
            os.unlink(file.path)
        return []

    wrap("os:rename", rename)
    wrap(_SPOOL + "claims:retire", retire)
    wrap(_SPOOL + "claims:left_over", forget)


def no_head_start():
    wrap(_MASTER + "writer.head_start:HeadStart.offer", lambda *_: None)


def no_token():
    """Every claim has the same one."""

    def begin(original, round_, *args):
        original(round_, *args)
        round_._token = 1

    wrap(_STORE + "jobs.claim:_Round.__init__", begin)


if __name__ == "__main__":
    del sys.path[0]
    for fault in filter(None, sys.argv[1].split(",")):
        name, *arguments = fault.split(":")
        globals()[name](*arguments)
    from workerd.cli import main

    sys.exit(main(sys.argv[sys.argv.index("workerd") + 1 :]))
