"""What a job waits for, in words."""

from workerd.core.catalog import Catalog, Queue, TenantLimits
from workerd.core.job import Job, State, WaitsFor, noted
from workerd.core.parsing.values import show_duration, show_rate
from workerd.core.record import rfc3339
from workerd.store.cluster import leases, shared_catalogs
from workerd.store.db.database import Database
from workerd.store.jobs.hosts import Hosts
from workerd.store.queries import steps

_LOCK_HOLDER = "SELECT id FROM jobs WHERE lock_key = ? AND lock_turn = 0"
_TENANT_IS_LIMITED = "SELECT 1 FROM tenant_rates WHERE queue = ? AND tenant = ? AND next_start > ?"
_UNMET_NEEDS = "SELECT id FROM edges JOIN jobs ON seq = needs WHERE job = ? AND met = 0 LIMIT 10"


def before_the_queue(db: Database, job: Job, now: float) -> str | None:
    """None for a job that is neither scheduled nor waiting."""
    if job.state == State.SCHEDULED:
        what = "its retry" if job.error else "its time"
        return f"{what}: {rfc3339(job.due_at)}, in {show_duration(max(job.due_at - now, 0))}"
    match job.waits_for:
        case WaitsFor.LOCK:
            [(id,)] = db.rows(_LOCK_HOLDER, job.lock_key)
            return f'the lock "{job.lock_key}", held by job {id}'
        case WaitsFor.CHILDREN:
            return "its children"
        case WaitsFor.STEP:
            return steps.waiting_for(job, now)
        case WaitsFor.SIBLINGS:
            return "its parent, to make the other children"
        case WaitsFor.MERGE:
            return f"job {noted(job).merged_into}, into which it was merged"
        case WaitsFor.AFTER:
            ids = [id for (id,) in db.rows(_UNMET_NEEDS, job.seq)]
            return f"the jobs it runs after: {', '.join(ids)}"
    return None


def in_the_queue(
    db: Database, catalog: Catalog, job: Job, now: float, queue_state: str, missing_code: str
) -> str:
    """`missing_code` is why this host's daemon cannot load the job's task, if it cannot."""
    hosts = Hosts(db)
    if hosts.holder(job.queue, job.seq):
        return "the worker that it was given to"
    if cause := _missing_everywhere(db, job, now, missing_code):
        return f"its task's code: {cause}"
    if db.shared and (lack := shared_catalogs.lack_for(db, job)):
        return lack
    queue = catalog.queues.get(job.queue, Queue())
    match queue_state:
        case "paused":
            return f'the queue "{job.queue}", which is paused; `workerd resume {job.queue}`'
        case "full":
            return f'a slot of the queue "{job.queue}": all {queue.slots} are in use'
        case "limited":
            return f'the rate of the queue "{job.queue}": {show_rate(queue.rate or 1)}'
    return _tenant_limit(db, hosts, queue.per_tenant, job, now) or "a free worker"


def _tenant_limit(
    db: Database, hosts: Hosts, limits: TenantLimits, job: Job, now: float
) -> str | None:
    if not job.tenant:
        return None
    if limits.slots and hosts.in_use_by_tenant(job.queue)[job.tenant] >= limits.slots:
        return f'a slot of its tenant "{job.tenant}": all {limits.slots} are in use'
    if limits.rate and db.rows(_TENANT_IS_LIMITED, job.queue, job.tenant, now):
        return f'the rate of its tenant "{job.tenant}": {show_rate(limits.rate)}'
    return None


def _missing_everywhere(db: Database, job: Job, now: float, missing_here: str) -> str:
    """Why its task cannot be loaded, unless some host that would take the job has it."""
    hosts = shared_catalogs.hosts_for(db, job) if db.shared else []
    if not hosts:
        return missing_here
    causes = leases.missing_code(db, now, job.task)
    return f"on {hosts[0]}, {causes[hosts[0]]}" if causes.keys() >= set(hosts) else ""
