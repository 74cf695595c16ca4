"""The jobs from files that one transaction stores. All is read and checked before it begins."""

from collections.abc import Iterator

from workerd.core.job import Job
from workerd.core.request import MissingName, Rejection, Request
from workerd.core.split import WINDOW
from workerd.core.validate import Validator
from workerd.core.verbs import VERBS
from workerd.spool.bookmarks import Answer
from workerd.spool.journal import Fault
from workerd.spool.reading import Portion
from workerd.store import submit
from workerd.store.jobs.transaction import Transaction

Results = list[Job | Rejection]


class FileBatch:
    def __init__(self, portions: list[Portion], validator: Validator, skew: float) -> None:
        """`skew` is the store's time less this host's, by which a file was dropped."""
        self.portions = portions
        files = [portion.reading.file for portion in portions]
        sent = [
            submit.Sent(each.requests, each.reading.source, file.dropped_at + skew, file.dropped_by)
            for each, file in zip(portions, files, strict=True)
        ]
        self._error: Exception | None = None
        try:
            self._validated = submit.validate(validator, sent)
        except Exception as error:  # it is left to spoil the transaction, so that it is isolated
            self._error = error
            self._before_store: Results = []
            return
        # Among the results, a job that the store refuses gives way to its rejection.
        self._before_store = self._validated.results.copy()

    def jobs(self) -> Iterator[Job]:
        return (each for each in self._before_store if isinstance(each, Job))

    def store(self, tx: Transaction) -> list[Answer]:
        """Also moves the files' bookmarks on. Returns the rejections that senders wait for."""
        if self._error:
            raise self._error
        results = submit.store(tx, self._validated)
        if Rejection not in set(map(type, results)):
            for portion in self.portions:
                portion.reading.advance(portion, [])
            return []
        answers = []
        by_portion = zip(
            self._by_portion(results), self._by_portion(self._before_store), strict=True
        )
        for (portion, own), (_, before_store) in by_portion:
            reading = portion.reading
            _pass_on_missing_names(before_store, own)
            faults = _faults(portion, own)
            reading.advance(portion, faults)
            if tx.catalog.notify:
                tx.rejections += [(f"{reading.source}:{f.span[0]}", f.reason) for f in faults]
            answers += [
                Answer(each, reading.source, reading.file.dropped_by, tx.now)
                for each in own
                if isinstance(each, Rejection) and each.reply
            ]
        return answers

    def _by_portion(self, results: Results) -> Iterator[tuple[Portion, Results]]:
        start = 0
        for portion in self.portions:
            end = start + len(portion.requests)
            yield portion, results[start:end]
            start = end


def lone_request(portion: Portion) -> Request | None:
    """The request of a small file that has just one."""
    if len(portion.requests) != 1 or portion.reading.file.size > WINDOW:
        return None
    [request] = portion.requests
    return request if isinstance(request, Request) else None


def _faults(portion: Portion, results: Results) -> list[Fault]:
    # A job whose sender is told that it has failed must not run later by itself.
    # A verb that has had its answer leaves nothing for an operator to mend.
    return [
        Fault(span, result.reason, None if result.reply else result.missing)
        for span, result in zip(portion.spans(), results, strict=True)
        if isinstance(result, Rejection) and not (result.reply and result.task in VERBS)
    ]


def _pass_on_missing_names(before_store: Results, results: Results) -> None:
    """A job that was refused for want of a job that lacks a name, lacks that name too."""
    dependents: dict[str, list[tuple[str, Rejection]]] = {}
    lacking: list[tuple[str, MissingName]] = []
    for job, result in zip(before_store, results, strict=True):
        if not isinstance(result, Rejection):
            continue
        if result.id and result.missing:
            lacking.append((result.id, result.missing))
        elif isinstance(job, Job) and job.notes:
            for id in job.notes.after or ():
                dependents.setdefault(id, []).append((job.id, result))
    while lacking:
        id, missing = lacking.pop()
        for dependent, rejection in dependents.pop(id, ()):
            rejection.missing = missing
            lacking.append((dependent, missing))
