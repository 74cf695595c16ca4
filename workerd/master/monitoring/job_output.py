"""Copy what jobs print to the daemon's log, line by line, for `log.output`."""

from workerd.core.attempt import Outcome, ProgressReport, Ticket
from workerd.core.output import unseen
from workerd.master.monitoring.log import LONGEST_WORD, Log

_MOST_LINES = 10_000  # at a time, so that a job which floods its output holds up no other


class JobOutput:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._logged: dict[int, int] = {}  # by a running job's seq, the bytes that are dealt with

    def on_reports(self, reports: list[ProgressReport]) -> None:
        for report in reports:
            if report.output:
                new, total = unseen(report.output, self._logged.get(report.ticket.seq, 0))
                unfinished = len(new.rpartition(b"\n")[2]) % LONGEST_WORD
                self._logged[report.ticket.seq] = total - unfinished
                self._write(report.ticket, new[: len(new) - unfinished])

    def on_outcomes(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.output:
                new, _ = unseen(outcome.output, self._logged.pop(outcome.ticket.seq, 0))
                self._write(outcome.ticket, new)

    def _write(self, ticket: Ticket, data: bytes) -> None:
        lines = data.decode(errors="replace").splitlines()
        if (excess := len(lines) - _MOST_LINES) > 0:
            half = _MOST_LINES // 2
            lines[half:-half] = [f"[... {excess} lines left out ...]"]
        parts = [
            line[start : start + LONGEST_WORD]
            for line in lines
            for start in range(0, len(line), LONGEST_WORD)
        ]
        self._log.job_output({"job": ticket.id, "task": ticket.task}, parts)
