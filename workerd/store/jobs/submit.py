"""Validate and store many requests at once. Files and HTTP bodies both come through here."""

from workerd.core.ids import new_id
from workerd.core.job import Job
from workerd.core.request import Rejection, Request, reject
from workerd.core.validate import Validator
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction

Sent = tuple[list[Request | Rejection], str, float]  # requests, their source, when they came


def submit(tx: Transaction, validator: Validator, sent: list[Sent]) -> list[Job | Rejection]:
    """What became of each request, in order. A job that was already stored has no seq."""
    stem, validate = new_id(), validator.job
    requests = [request for requests, _, _ in sent for request in requests]
    results: list[Job | Rejection] = []
    for some, source, at in sent:
        results += [
            validate(request, f"{stem}{number:05x}", source, at)
            if type(request) is Request
            else request  # type: ignore[misc]
            for number, request in enumerate(some, len(results))
        ]
    jobs = [job for job in results if type(job) is Job]
    fresh_ids = all(job.id.startswith(stem) for job in jobs)
    if refused := accept(tx, jobs, fresh_ids):
        places = [place for place, job in enumerate(results) if type(job) is Job]
        for index, reason in refused.items():
            request = requests[places[index]]
            assert isinstance(request, Request)
            results[places[index]] = reject(request, reason)
    if len(jobs) - len(refused) < len(results):
        # The reply under a kept id belongs to the job that has that id.
        asking = [each for each in results if isinstance(each, Rejection) and each.reply]
        taken = tx.by_id(each.id for each in asking if each.id)
        for each in asking:
            each.id_taken = each.id in taken
    return results
