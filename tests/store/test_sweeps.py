from contextlib import closing

from tests.rig import until
from workerd.core import catalog
from workerd.core.job import Job, Notes
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.isolation import Isolation
from workerd.master.writer.retention import Retention
from workerd.store.db.sqlite import Sqlite
from workerd.store.jobs.accept import accept
from workerd.store.jobs.retention import CHUNK
from workerd.store.jobs.transaction import Transaction


def test_a_sweep_skips_the_delayed_jobs_that_the_last_one_went_through(tmp_path):
    settings = catalog.Catalog(spool=str(tmp_path), retention=catalog.Retention(succeeded=1))
    step = Retention(FileThread())
    step.isolation = Isolation(str(tmp_path))
    with closing(Sqlite(str(tmp_path / "jobs.db"), write=True)) as db, db.writing() as now:
        tx = Transaction(db, settings, now - 60)
        delayed = ("t", "default", 0, "test", "null", Notes(), now + 3600)
        accept(tx, [Job(f"n{number}", *delayed) for number in range(4 * CHUNK + 100)])
        tx.close()

        def transactions_of_a_sweep():
            until(lambda: step.wait() <= 0)
            count = 0
            while step.wait() <= 0:
                step.before_claim(Transaction(db, settings, now))
                count += 1
            return count

        assert [transactions_of_a_sweep(), transactions_of_a_sweep()] == [5, 1]
