"""The verbs and replacements of a trial's load. The ledger's audit checks what they did.

Each is in one file with its job, since a file that cannot be read loses its place in the order.
Those that have an id are there twice, as from a submitter that is unsure.
"""

from tests.rig import until
from tests.torture import ledger

_LEFT_ALONE = "SELECT id FROM jobs WHERE state = 'scheduled' AND id LIKE 'far-%'"


def verb(name, id, /, **args):
    return {"task": f"workerd.{name}", "id": id, "args": args}


class Verbs:
    def __init__(self, site, make_job):
        self._site = site
        self._make_job = make_job

    def _far_off(self, **args):
        """A job that only a verb can bring to an end."""
        job = self._make_job(**args)
        return {**job, "id": f"far-{job['args']['name']}", "delay": "1d"}

    def cancel(self):
        job = self._far_off(unwanted=True)
        cancel = verb("cancel", f"cancel-{job['id']}", job=job["id"])
        self._site.drop([job, cancel, cancel])

    def cancel_and_retry(self):
        """If the second cancel were done too, the job would not succeed."""
        job = self._far_off()
        cancel = verb("cancel", f"cancel-{job['id']}", job=job["id"])
        retry = verb("retry", f"retry-{job['id']}", job=job["id"])
        self._site.drop([job, cancel, retry, cancel])

    def replace_by_id(self):
        old = self._far_off(unwanted=True)
        new = {**self._make_job(), "id": old["id"], "replace": True, "revision": "second"}
        self._site.drop([old, new, new])

    def replace_by_key(self):
        old = self._far_off(unwanted=True)
        key = {"unique": old["id"], "replace": True}
        self._site.drop([{**old, **key}, {**self._make_job(), **key}])

    def finish(self):
        """Without this, a verb that was lost would show only as a trial that never ends."""
        until(lambda: not ledger.files_wait(self._site), 1800, "every file to be stored")
        until(lambda: not ledger.rows(self._site, _LEFT_ALONE), what="every verb to be done")
