"""The part of the writer that stores what the pools report of their jobs."""

import math

from workerd.core.attempt import Ending, Outcome, ProgressReport
from workerd.core.job import Error
from workerd.master.channel import Changes
from workerd.master.writer.part import Part
from workerd.store.jobs import background, outcomes
from workerd.store.jobs.abandon import abandon, reason_for
from workerd.store.jobs.transaction import Transaction

_MOST_BYTES = 4 << 20  # of results and output, for one transaction


class Outcomes(Part):
    """They wait in memory until a commit has them. The unit is all the news of one job."""

    def __init__(self) -> None:
        self.waiting = Changes()
        self.stored: list[ProgressReport] = []  # by this transaction
        self.refused: list[ProgressReport] = []  # the job is no longer this host's
        self.behind = False  # outcomes are too large to keep up with, so no job should be claimed
        self._left = Changes()  # what waits, should this transaction commit

    def wait(self) -> float:
        return 0 if self.waiting else math.inf

    def before_claim(self, tx: Transaction) -> None:
        taken, self._left = self._take_what_fits()
        self.behind = bool(self._left.outcomes)
        seqs = _seqs_of(taken)
        chosen, refused = self.isolation.choose("job", seqs, lasting=False)
        rejected = Changes()
        if len(chosen) < len(seqs):
            taken, others = _divide(taken, set(chosen))
            rejected, others = _divide(others, set(refused))
            others.extend(self._left)
            self._left = others
        self.stored = outcomes.record_reports(tx, taken.reports)
        accepted = set(map(id, self.stored))
        self.refused = [each for each in taken.reports if id(each) not in accepted]
        outcomes.record_outcomes(tx, taken.outcomes)
        outcomes.release(tx, taken.released)
        background.record(tx, taken.background)
        for seq, cause in refused.items():
            self._refuse(tx, rejected, seq, cause)

    def _take_what_fits(self) -> tuple[Changes, Changes]:
        waiting = self.waiting
        size = count = 0
        for outcome in waiting.outcomes:
            if size >= _MOST_BYTES:
                break
            count += 1
            if outcome.result or outcome.output:
                size += len(outcome.result or "") + len(outcome.output or b"")
        taken = Changes(
            reports=waiting.reports,
            outcomes=waiting.outcomes[:count],
            released=waiting.released,
            background=waiting.background,
        )
        return taken, Changes(outcomes=waiting.outcomes[count:])

    def _refuse(self, tx: Transaction, news: Changes, seq: int, cause: str) -> None:
        self.refused += news.reports
        tickets = news.released + [report.ticket for report in news.reports]
        if news.outcomes:
            error = Error("exception", reason_for("its outcome", cause))
            outcomes.record_outcomes(tx, [_failure(each, error) for each in news.outcomes])
        elif any(map(tx.host.holds, tickets)):
            abandon(tx, seq, reason_for("its progress", cause))

    def committed(self) -> None:
        self.waiting, self._left = self._left, Changes()

    def failed(self) -> None:
        self.waiting.reports = _latest(self.waiting.reports)


def _failure(outcome: Outcome, error: Error) -> Outcome:
    ticket, started, ended = outcome.ticket, outcome.started, outcome.ended
    return Outcome(ticket, Ending.FAILED, started, ended, outcome.pid, error=error, retry=False)


def _seqs_of(changes: Changes) -> list[int]:
    seqs = [each.ticket.seq for each in changes.outcomes]
    if changes.reports or changes.released or changes.background:
        seqs += [each.ticket.seq for each in changes.reports]
        seqs += [each.seq for each in changes.released]
        seqs += [each.seq for each in changes.background]
    return list(dict.fromkeys(seqs))


def _divide(changes: Changes, seqs: set[int]) -> tuple[Changes, Changes]:
    """The news of these jobs, and that of all others."""
    inside, outside = Changes(), Changes()

    def side_of(seq: int) -> Changes:
        return inside if seq in seqs else outside

    for report in changes.reports:
        side_of(report.ticket.seq).reports.append(report)
    for outcome in changes.outcomes:
        side_of(outcome.ticket.seq).outcomes.append(outcome)
    for ticket in changes.released:
        side_of(ticket.seq).released.append(ticket)
    for processes in changes.background:
        side_of(processes.seq).background.append(processes)
    return inside, outside


def _latest(reports: list[ProgressReport]) -> list[ProgressReport]:
    """One for each job, so that a long outage piles up none."""
    merged: dict[int, ProgressReport] = {}
    for each in reports:
        if older := merged.get(each.ticket.seq):
            each.output = each.output or older.output
            each.progress = each.progress or older.progress
            each.saved = each.saved or older.saved
        merged[each.ticket.seq] = each
    return list(merged.values())
