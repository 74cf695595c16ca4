"""Validate and store many requests at once. Files, HTTP bodies and SQL all come through here.

`validate` needs no transaction, so a caller can do it before one begins.
"""

from typing import NamedTuple

from workerd.core.ids import new_id
from workerd.core.job import Job
from workerd.core.request import Rejection, Request, reject
from workerd.core.validate import Validator
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction

Sent = tuple[list[Request | Rejection], str, float]  # requests, their source, when they came


class Validated(NamedTuple):
    requests: list[Request | Rejection]
    results: list[Job | Rejection]  # one for each request


def submit(tx: Transaction, validator: Validator, sent: list[Sent]) -> list[Job | Rejection]:
    return store(tx, validate(validator, sent))


def validate(validator: Validator, sent: list[Sent]) -> Validated:
    stem = new_id()
    requests = [request for requests, _, _ in sent for request in requests]
    results: list[Job | Rejection] = []
    for some, source, at in sent:
        results += [
            validator.job(request, f"{stem}{number:05x}", source, at)
            if isinstance(request, Request)
            else request
            for number, request in enumerate(some, len(results))
        ]
    return Validated(requests, results)


def store(tx: Transaction, validated: Validated) -> list[Job | Rejection]:
    """What became of each request, in order. A job that was already stored has no seq."""
    requests, results = validated
    jobs = [job for job in results if type(job) is Job]
    if refused := accept(tx, jobs):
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
