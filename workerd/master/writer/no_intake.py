"""What stands in for `Intake` on a host without a spool."""

from workerd.master.writer.step import Step


class NoIntake(Step):
    open = True
    backed_up = False
    problem = ""
    catalog = None

    def fileno(self) -> int | None:
        return None

    def prepare(self, on_lone_job: object) -> bool:
        return False

    def lingering(self) -> list[str]:
        return []
