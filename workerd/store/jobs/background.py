"""Keep on a job's record the processes that it left running, and how they ended."""

from workerd.core.attempt import BackgroundReport
from workerd.core.job import BackgroundState, Job, noted
from workerd.store.jobs.hosts import Host
from workerd.store.jobs.transaction import Transaction


def record(tx: Transaction, reports: list[BackgroundReport]) -> None:
    for report in reports:
        background = report.background
        attempts = tx.host.background.setdefault(report.seq, set())
        if background.state is BackgroundState.RUNNING:
            attempts.add(background.attempt)
        else:
            attempts.discard(background.attempt)
        if not attempts:
            del tx.host.background[report.seq]
            tx.host.cancelling_background.discard(report.seq)
        for job in tx.load([report.seq]):
            notes = noted(job)
            others = [each for each in notes.background or () if each.attempt != background.attempt]
            notes.background = [*others, background]
            tx.touch(job)
            if background.state is not BackgroundState.EXITED:
                tx.update_reply(job)


def has_processes(tx: Transaction, job: Job) -> bool:
    return any(job.seq in host.background for host in tx.hosts.by_id.values())


def cancel(tx: Transaction, jobs: list[Job]) -> None:
    """The hosts end the processes, and then report that."""
    for host in tx.hosts.by_id.values():
        if seqs := host.background.keys() & {job.seq for job in jobs}:
            host.cancelling_background |= seqs
            tx.cancels = True


def recover(tx: Transaction, host: Host) -> None:
    """The processes of a dead daemon have died with it."""
    for job in tx.load(host.background):
        for background in noted(job).background or ():
            if background.attempt in host.background[job.seq]:
                background.state = BackgroundState.LOST
        tx.touch(job)
        tx.update_reply(job)
    host.background.clear()
    host.cancelling_background.clear()
