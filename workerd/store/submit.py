"""Validate and store many requests at once. Files, HTTP bodies and SQL all come through here.

`validate` needs no transaction, so a caller can do it before one begins.
"""

from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from workerd.core.ids import new_id
from workerd.core.job import Job
from workerd.core.request import Rejection, Request, reject
from workerd.core.validate import Validator
from workerd.core.verbs import VERBS, Verb
from workerd.store.jobs import refusals
from workerd.store.jobs.accept import accept
from workerd.store.jobs.refusals import Refusal
from workerd.store.jobs.transaction import Transaction


class Sent(Struct, gc=False):
    requests: list[Request | Rejection]
    source: str
    at: float
    dropped_by: int | None = None
    sender: str | None = None


class Validated(NamedTuple):
    sent: list[Sent]
    results: list[Job | Rejection]  # one for each request


def submit(tx: Transaction, validator: Validator, sent: list[Sent]) -> list[Job | Rejection]:
    return store(tx, validate(validator, sent))


def validate(validator: Validator, sent: list[Sent]) -> Validated:
    stem = new_id()
    results: list[Job | Rejection] = []
    for each in sent:
        made = [
            (validator.verb if request.task in VERBS else validator.job)(
                request, f"{stem}{number:05x}", each.source, each.at
            )
            if isinstance(request, Request)
            else request
            for number, request in enumerate(each.requests, len(results))
        ]
        if each.dropped_by or each.sender:
            for job in made:
                if isinstance(job, Job):
                    job.dropped_by = each.dropped_by
                    job.sender = each.sender
        results += made
    return Validated(sent, results)


def store(tx: Transaction, validated: Validated) -> list[Job | Rejection]:
    """What became of each request, in order. A job that was already stored has no seq."""
    results = validated.results
    jobs = [job for job in results if type(job) is Job]
    reasons = accept(tx, jobs) if len(jobs) == len(results) else _accept_in_order(tx, results)
    if reasons or len(jobs) < len(results):
        _reject(tx, validated, reasons)
    return results


def _accept_in_order(tx: Transaction, results: list[Job | Rejection]) -> dict[int, str]:
    """A verb sees the jobs that were sent before it, and none that follow."""
    reasons: dict[int, str] = {}
    valid = [(place, job) for place, job in enumerate(results) if isinstance(job, Job)]
    for _, run in groupby(valid, lambda pair: type(pair[1])):
        places, jobs = zip(*run, strict=True)
        if isinstance(jobs[0], Verb):
            from workerd.store.verbs import accept_verbs

            refused = accept_verbs(tx, list(jobs))
        else:
            refused = accept(tx, list(jobs))
        reasons |= {places[index]: reason for index, reason in refused.items()}
    return reasons


def _reject(tx: Transaction, validated: Validated, reasons: dict[int, str]) -> None:
    """Put the rejections of the jobs that the store has refused in their places, and note all."""
    results = validated.results
    requests = ((each.source, request) for each in validated.sent for request in each.requests)
    noted = []
    for place, (source, request) in enumerate(requests):
        result = results[place]
        target = result.target if isinstance(result, Verb) else None
        if place in reasons:
            assert isinstance(request, Request)
            result = results[place] = reject(request, reasons[place])
        if isinstance(result, Rejection):
            noted.append(
                Refusal((result.id, target), result.task, "refused", source, result.reason)
            )
    refusals.record(tx, noted)
    # The reply under a kept id belongs to the job that has that id.
    asking = [each for each in results if isinstance(each, Rejection) and each.reply]
    taken = tx.by_id(each.id for each in asking if each.id)
    for each in asking:
        each.id_taken = each.id in taken
