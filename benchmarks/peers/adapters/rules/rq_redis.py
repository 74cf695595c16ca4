"""RQ. Its `RateLimit` is a number of slots for a key: here a queue, a lock or a tenant."""

import job
import plan
from adapters import rq_redis
from redis import Redis
from rq import Queue
from rq.rate_limit import RateLimit
from rq.webhook import Webhook


def _slots(each: dict, limits: dict) -> RateLimit | None:
    if "lock" in each:
        return RateLimit(each["lock"], 1)
    if "tenant" in each:
        return RateLimit(each["tenant"], limits["per_tenant"]["slots"])
    return RateLimit(each["queue"], limits["slots"]) if "slots" in limits else None


def connect():
    jobs, limits = plan.jobs(), plan.catalog()[0]
    redis = Redis.from_url(job.broker_url())
    queues = {name: Queue(name, connection=redis) for name in limits}

    def submit(n: int) -> None:
        each = jobs[n]
        hooks = [Webhook(each["callback"], "finished", method="POST")] if "callback" in each else []
        queues[each["queue"]].enqueue_call(
            plan.run,
            each["args"],
            result_ttl=0,
            job_id=each.get("id"),
            depends_on=each.get("after"),
            rate_limit=_slots(each, limits[each["queue"]]),
            webhooks=hooks,
        )

    return submit


def commands(workers: int) -> list[list[str]]:
    return [[*command, *plan.catalog()[0]] for command in rq_redis.commands(workers)]
