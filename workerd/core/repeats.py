"""Whether a job asks for the same as another, so that it is a repeat and not a clash."""

import json

import msgspec

from workerd.core.job import Job, Notes
from workerd.core.jsontext import is_too_much_to_decode


def same_args(one: str, other: str) -> bool:
    """Equal as JSON, whatever the spacing and, unless they are huge, the order of keys."""
    return one == other or _canonical(one) == _canonical(other)


def _canonical(args: str) -> str:
    if is_too_much_to_decode(args):
        return msgspec.json.format(args, indent=-1)
    try:
        value = json.loads(args)
    except ValueError:  # a number too long for Python
        return args
    return json.dumps(None if value in ([], {}) else value, sort_keys=True)


def same_options(one: Job, other: Job) -> bool:
    def asked(job: Job) -> tuple[object, ...]:
        notes = job.notes or Notes()
        options = (notes.after, notes.callback, notes.timing)
        return job.task, job.queue, job.priority, job.lock_key, job.tenant, options

    merged = one.notes is not None and one.notes.merged_into  # which took its key away
    return asked(one) == asked(other) and bool(merged or one.unique_key == other.unique_key)
