"""Enter what has gone wrong, or right again, in the alerts. It commits with the thing itself."""

from functools import partial

import msgspec

from workerd.core.alert_text import quote, show_time
from workerd.core.alerts import Alert, Kind
from workerd.core.error_pattern import error_pattern
from workerd.core.job import Error, Job, State
from workerd.core.parsing.values import show_duration
from workerd.store import cursors
from workerd.store.alerts.table import Alerts
from workerd.store.db import rows
from workerd.store.jobs.gates import find_needs, needs_of
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import run_time

_FAILURES = (State.FAILED, State.EXPIRED)
_EXPIRED = Error("timeout", "it expired before it could start")
_MOST_TEXT = 1500  # of a cause, a log or arguments: chat services take only short messages
_MOST_LINES = 20
_MADE_AT_RUN_TIME = "(schedules made at run time)"  # there may be any number, so they share one
_END_OF_LOG = f"""
    SELECT substr(output, CASE WHEN length(output) > {_MOST_TEXT}
        THEN length(output) - {_MOST_TEXT} ELSE 1 END)
    FROM attempts WHERE seq = ? AND number = ?
"""
_PARENTS_OF_FAILURES = """
    SELECT DISTINCT parent FROM jobs WHERE parent IN ? AND state IN ('failed', 'expired')
"""


def record(tx: Transaction, alerts: Alerts) -> None:
    _record_missed_ticks(tx, alerts)
    _record_ends(tx, alerts)
    for place, reason in tx.rejections:
        record_rejection(tx, alerts, place, reason)


def record_rejection(tx: Transaction, alerts: Alerts, place: str, reason: str) -> None:
    example = partial(quote, "For example:", f"{place}: {reason[:_MOST_TEXT]}")
    cause = error_pattern("rejected", reason)
    alerts.about(Kind.REJECTED, "").happen(alerts.settings, tx.now, example, cause)


def _record_missed_ticks(tx: Transaction, alerts: Alerts) -> None:
    for name, count in tx.missed_ticks:
        alert = _about_schedule(tx, alerts, Kind.MISSED, name)
        example = partial(_why_missed, name)
        alert.happen(alerts.settings, tx.now, example, times=count)


def _why_missed(schedule: str) -> str:
    return (
        "The daemon was down or held up, or the clock jumped, and no job makes up for that. "
        f"To run one now: workerd schedules run {schedule}"
    )


def _about_schedule(tx: Transaction, alerts: Alerts, kind: Kind, name: str) -> Alert:
    if schedule := tx.catalog.schedules.get(name):
        key = cursors.key_of(tx.db, tx.catalog, name)
        return alerts.about(kind, key, schedule.job.get("task", ""))
    return alerts.about(kind, _MADE_AT_RUN_TIME)


def _record_ends(tx: Transaction, alerts: Alerts) -> None:
    failed = [each for each in tx.ends if isinstance(each, Job) and each.state in _FAILURES]
    consequences = _consequences_among(tx, failed) if failed else set()
    for each in tx.ends:
        if not isinstance(each, Job):  # a plain success
            _mend(alerts, Kind.FAILED, each.task)
        elif each.state is State.SUCCEEDED:
            _mend(alerts, Kind.FAILED, each.task)
            if key := each.notes and each.notes.schedule:
                is_written = each.source in tx.catalog.schedules
                _mend(alerts, Kind.MISSED, key if is_written else _MADE_AT_RUN_TIME)
        elif each.state in _FAILURES and each.seq not in consequences:
            _record_failure(tx, alerts, each)


def _mend(alerts: Alerts, kind: Kind, name: str) -> None:
    if alert := alerts.find(kind, name):
        alert.mended = True


def _consequences_among(tx: Transaction, failed: list[Job]) -> set[int]:
    """The seqs of those that follow a failed child or dependency, which has had its own alert."""
    # A job that has outlived the failure of a child in a gather can still fail by itself.
    blaming = [job.seq for job in failed if _error_of(job).kind == "dependency"]
    seqs = {seq for (seq,) in tx.db.rows(_PARENTS_OF_FAILURES, blaming)} if blaming else set()
    needs = find_needs(tx, (id for job in failed for id in needs_of(job)))
    later = {job.id for job in failed}  # of a cycle, the first to fail is the cause
    for job in failed:
        later.discard(job.id)
        earlier = [needs[id] for id in needs_of(job) if id in needs and id not in later]
        if any(need.state in _FAILURES for need in earlier):
            seqs.add(job.seq)
    return seqs


def _error_of(job: Job) -> Error:
    if job.state is State.FAILED and job.error:
        return msgspec.json.decode(job.error, type=Error)
    return _EXPIRED


def _record_failure(tx: Transaction, alerts: Alerts, job: Job) -> None:
    error = _error_of(job)
    if job.notes and job.notes.invalid:
        record_rejection(tx, alerts, job.id, error.message)
        return
    example = partial(_describe_failure, tx, job, error, alerts.settings.args)
    cause = error_pattern(error.kind, error.message)
    alerts.about(Kind.FAILED, job.task, job.task).happen(alerts.settings, tx.now, example, cause)


def _describe_failure(tx: Transaction, job: Job, error: Error, with_args: bool) -> str:
    parts = [quote("The job and its cause:", f"{job.id}\n{error.message[:_MOST_TEXT]}")]
    if with_args:
        args = job.args or rows.payloads_of(tx.db, [job.seq]).get(job.seq, "null")
        parts.append(quote("Its arguments:", args[:_MOST_TEXT]))
    [(output,)] = tx.db.rows(_END_OF_LOG, job.seq, job.attempts) or [(None,)]
    log = bytes(output or b"").decode(errors="replace") + (error.traceback or "")
    if lines := log[-_MOST_TEXT:].splitlines()[-_MOST_LINES:]:
        parts.append(quote("The end of its log:", "\n".join(lines)))
    return "\n\n".join(parts)


def record_overdue(tx: Transaction, alerts: Alerts) -> float:
    """Look at the schedules that have `expect_success_within`. Returns when to look again."""
    catalog = tx.catalog
    expected = {
        cursors.key_of(tx.db, catalog, name): (name, schedule.expect_success_within)
        for name, schedule in catalog.schedules.items()
        if schedule.expect_success_within
    }
    if not tx.db.shared:  # else another host's catalog may have them
        for key, alert in list(alerts.by_key.items()):
            if alert.kind is Kind.OVERDUE and alert.name not in (*expected, _MADE_AT_RUN_TIME):
                del alerts.by_key[key]
    again = _record_overdue_at_run_time(tx, alerts)
    states = cursors.load(tx.db, expected) if expected else {}
    for key, state in states.items():
        name, within = expected[key]
        deadline = state.success_expected_by(within)
        problem = _why_overdue(tx, state, within) if deadline <= tx.now else ""
        _about_schedule(tx, alerts, Kind.OVERDUE, name).observe(alerts.settings, tx.now, problem)
        if not problem:
            again = min(again, deadline)
    return again


def _record_overdue_at_run_time(tx: Transaction, alerts: Alerts) -> float:
    names = run_time.overdue(tx.db, tx.now, _MOST_LINES)
    if names or alerts.find(Kind.OVERDUE, _MADE_AT_RUN_TIME):
        problem = quote("These have waited longest for one:", "\n".join(names)) if names else ""
        alerts.about(Kind.OVERDUE, _MADE_AT_RUN_TIME).observe(alerts.settings, tx.now, problem)
    return run_time.next_deadline(tx.db, tx.now)


def _why_overdue(tx: Transaction, state: cursors.ScheduleState, within: float) -> str:
    words = [f"A success is expected within {show_duration(within)}."]
    if state.last_success:
        words.append(f"The last was at {show_time(state.last_success, tx.catalog)}.")
    else:
        words.append("There has been none yet.")
    if state.paused:
        words.append("The schedule is paused.")
    if job := cursors.unended(tx.db, [state]).get(state.newest_job):
        words.append(f"Its job {job.id} is still {job.state}.")
    elif end := state.last_end:
        words.append(f"Its last job, {end.id}, ended as {end.state}.")
    return " ".join(words)
