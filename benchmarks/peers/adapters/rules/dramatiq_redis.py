"""Dramatiq. A job that meets one of its limiters fails, and is retried."""

import contextlib

import dramatiq
import job
import plan
from adapters import dramatiq_redis
from dramatiq.rate_limits import ConcurrentRateLimiter, WindowRateLimiter
from dramatiq.rate_limits.backends import RedisBackend

_BACKEND = RedisBackend(url=job.broker_url())


def _actor(queue: str, limits: dict):
    acquire = contextlib.nullcontext
    if rate := limits.get("rate"):
        acquire = WindowRateLimiter(_BACKEND, queue, limit=int(rate.removesuffix("/s"))).acquire
    elif slots := limits.get("slots"):
        acquire = ConcurrentRateLimiter(_BACKEND, queue, limit=slots).acquire

    def run(*args) -> None:
        with acquire():
            plan.run(*args)

    retries = {"max_retries": 10**6, "min_backoff": 10, "max_backoff": 100}
    return dramatiq.actor(run, actor_name=queue, queue_name=queue, **retries)


ACTORS = {queue: _actor(queue, limits) for queue, limits in plan.catalog()[0].items()}


def connect():
    jobs = plan.jobs()
    return lambda n: ACTORS[jobs[n]["queue"]].send(*jobs[n]["args"])


def commands(workers: int) -> list[list[str]]:
    return dramatiq_redis.commands(workers, __name__)
