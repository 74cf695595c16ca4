"""What the catalog forbids a job of a task. `Validator` applies this to jobs from everywhere."""

from workerd.core.catalog import Catalog, Task
from workerd.core.job import Job


def has_rules(task: Task) -> bool:
    return bool(task.lock or task.fixed_queue or not task.submit)


def locking_tasks(catalog: Catalog) -> frozenset[str]:
    """In lower case, the tasks whose jobs, or their children, may get a lock from the catalog."""
    tasks = catalog.tasks
    if not any(task.lock for task in tasks.values()):
        return frozenset()
    return frozenset(
        name.lower() for name, task in tasks.items() if task.lock or task.builtin == "multi"
    )


def enforce(task: Task, job: Job, trusted: bool) -> None:
    """Give the job its task's lock. Raises ValueError for what the task does not allow."""
    if not (task.submit or trusted):
        raise ValueError(
            f'the task "{job.task}" has `submit: false`, so only the catalog\'s schedules and '
            "operators may start it"
        )
    if task.fixed_queue and job.queue != task.queue:
        raise ValueError(f'queue: the task "{job.task}" runs only in "{task.queue}"; leave it out')
    if task.lock and job.lock_key not in (None, task.lock):
        raise ValueError(f'lock: the task "{job.task}" has the lock "{task.lock}"; leave it out')
    job.lock_key = task.lock or job.lock_key


def check_gathered(catalog: Catalog, owner: Job, child: Job) -> None:
    """A child has its parent's submitter, who may have more rights than the parent's pool.

    `after` would hand that pool the result of any job, and `replace` would let it cancel one.
    """
    task = catalog.tasks.get(owner.task)
    if not task or task.builtin == "multi":
        return
    names_another = child.notes and (child.notes.after or child.notes.revision)
    if names_another and catalog.pools.get(task.pool, catalog.pool).user:
        raise ValueError(
            "a job in a pool with a `user` cannot gather a child that has `after` or `replace`"
        )
