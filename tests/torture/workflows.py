"""The workflows of a trial's load: send their signals until each is taken, and check the rest."""

import contextlib
import json
from collections import deque

from tests.rig import until
from tests.torture import ledger
from tests.torture.verbs import verb
from workerd.core.errors import JobEnded, WorkerdError

SIGNALS = 4  # that each waits for
_ASKED = 2  # of those, the first go through the control socket, and the others through the spool
TASKS = {
    "flow": {"call": "ledgered:flow"},
    "shared_flow": {"call": "ledgered:shared_flow", "concurrency": 20},
}
_STEPS = """
    SELECT jobs.id, steps.name, count, value FROM steps JOIN jobs USING (seq) WHERE kind = 'step'
"""
_ENDS = f"SELECT id, state, result FROM jobs WHERE task IN {tuple(TASKS)}"
_UNUSED = """
    SELECT jobs.id FROM signals JOIN jobs USING (seq)
    WHERE value IS NOT NULL AND state = 'succeeded'
"""


class Workflows:
    def __init__(self, site):
        self._site = site
        self._unsent = deque()

    def start(self, job):
        id = job["args"]["name"]
        self._site.drop({**job, "id": id, "args": {"name": id, "signals": SIGNALS}})
        self._unsent.extend((id, number) for number in range(_ASKED) for _ in range(2))

    def send_signals(self):
        """Each goes twice, and again if it gets no answer. Returns whether none is left."""
        with contextlib.suppress(WorkerdError, OSError):
            while self._unsent:
                id, number = self._unsent[0]
                with contextlib.suppress(JobEnded):  # by kills; the ledger's audit checks that
                    self._site.ask(
                        "signal", id=id, name="go", value=str(number), signal_id=f"s{number}"
                    )
                self._unsent.popleft()
                if number == _ASKED - 1 and (id, number) not in self._unsent:
                    self._drop_signals(id)
        return not self._unsent

    def _drop_signals(self, id):
        """One goes twice under its verb's id. The other has no id, so only its file guards it."""
        twice = verb("signal", f"signal-{id}", job=id, name="go", value=_ASKED)
        once = verb("signal", None, job=id, name="go", value=_ASKED + 1)
        self._site.drop([twice, twice, once])

    def finish(self):
        until(self.send_signals, 1800, "every signal to be taken")

    def audit(self):
        """A step's value is a moment within the run that was stored."""
        runs, _ = ledger.read(self._site)
        steps = ledger.rows(self._site, _STEPS)
        assert len({step[:3] for step in steps}) == len(steps), "a step was stored twice"
        for id, name, _, value in steps:
            last = runs[id if name == "last" else f"{id}/{name}"][-1]
            assert last.started <= float(value), f"the stored step {name} of {id} ran again"
        ends = ledger.rows(self._site, _ENDS)
        for id, state, result in ends:
            if state == "succeeded":
                assert json.loads(result) == list(range(SIGNALS)), f"{id} got the signals {result}"
        assert not ledger.rows(self._site, _UNUSED), "a signal was stored twice"
        return {"workflows": len(ends), "steps": len(steps)}
