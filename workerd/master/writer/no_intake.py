"""What stands in for `Intake` on a host without a spool."""

from workerd.core.catalog import Catalog
from workerd.core.job import Job
from workerd.master.writer.part import Part


class NoIntake(Part):
    open = True
    backed_up = False
    problem = ""

    def fileno(self) -> int | None:
        return None

    def prepare(self) -> bool:
        return False

    def lone_job(self, catalog: Catalog) -> Job | None:
        return None

    def lingering(self) -> list[str]:
        return []
