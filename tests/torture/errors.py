"""Commits and file calls that fail at random under a mixed load: no job may even run again."""

from contextlib import closing
from random import Random

from tests.rig import until
from tests.torture import launcher, ledger
from tests.torture.load import Load


def run(site, count, seed):
    trigger = site.folder / "falter"
    with closing(Load(ledger.install(site), Random(seed))) as load:
        site.start(prefix=launcher.prefix(f"falter:{trigger}:{seed}"))
        trigger.touch()
        load.start()

        def outages():
            assert site.process.poll() is None, site.log()[-3000:]
            return site.log().count("the store works again")

        for goal in range(10, count + 1, 10):
            until(lambda goal=goal: outages() >= goal, 60)
        trigger.unlink()
        figures = load.audit(kills=[])
    return {"store_outages": count, "jobs": figures["jobs"], "reruns": figures["reruns"]}
