"""More tasks for the manual's Django site. This runs there as `reports/more.py`."""

import asyncio
import functools
import os
import sys
import time
from datetime import date, timedelta
from decimal import Decimal

from asgiref.sync import sync_to_async
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.dispatch import receiver
from django.tasks import TaskContext, task
from django.tasks.signals import task_finished, task_started

import workerd

User.objects.exists()  # a connection at import, which no worker may inherit
AT_IMPORT = connection.connection


class OutOfStock(Exception):
    pass


def note(line):
    with open("ledger", "a") as ledger:
        ledger.write(f"{line}\n")


@receiver([task_started, task_finished])
def on_signal(task_result, **_):
    note(f"{task_result.id} {task_result.status}")


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(priority=5, queue_name="slow")
def hold(gate):
    note(f"holding {gate}")
    while not os.path.exists(gate):
        time.sleep(0.005)


@task(takes_context=True)
def flaky(context, failures):
    if context.attempt <= failures:
        try:
            raise KeyError("first")
        except KeyError as error:
            raise OutOfStock("none left\nat all") from error
    return context.attempt, context.task_result.id


@task
async def count_together(gates):
    note("arrived")
    while open("ledger").read().count("arrived") < gates:  # noqa: SIM115
        await asyncio.sleep(0.005)
    return os.getpid(), await User.objects.acount()


@task
def has_user(name):
    return User.objects.filter(username=name).exists()


@task
def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0], connection.connection is AT_IMPORT


@workerd.task
async def plain_async():
    return await User.objects.acount()


@workerd.task
def plain_has_user(name):
    return User.objects.filter(username=name).exists()


@workerd.task(concurrency=3)
async def query_around(gate):
    """The server's process for this job's queries, before and after the gate opens."""
    before, _ = await sync_to_async(backend_pid.func)()
    note(f"at {gate}")
    while not os.path.exists(gate):
        await asyncio.sleep(0.005)
    after, _ = await sync_to_async(backend_pid.func)()
    return before, after


@workerd.task(retries=0)
def add_user(name, checkpoint_inside=False):
    job = workerd.current_job()
    with transaction.atomic():
        job.submit("plain_has_user", [name], id=f"after-{name}", reply=True)
        User.objects.create(username=name)
        if checkpoint_inside:
            job.checkpoint(name)
    job.checkpoint(name)


@task
def misbehave(how):
    if how == "exit":
        sys.exit("bye")
    if how == "quote":
        raise OutOfStock('Traceback:\n  File "other.py", line 1\n    f()\nOSError: not mine')
    if how == "group":
        raise ExceptionGroup("both", [OutOfStock(), KeyError()])
    return object()


@task(takes_context=True)
def invoice(context: TaskContext, day: date, total: Decimal, note="") -> tuple[date, Decimal, str]:
    return day + timedelta(days=30), total * 2, note


@task
def collect(amounts: list[Decimal]) -> Decimal:
    if len(amounts) == 3:
        raise workerd.Retry(delay=0, args=[amounts[1:]])
    if len(amounts) == 2:
        raise BaseExceptionGroup("busy", [workerd.Snooze(0, args={"amounts": amounts[1:]})])
    return amounts[0]


@task(takes_context=True, priority=3)
def introspect(context):
    result = context.task_result
    task = result.task
    return [result.enqueued_at.isoformat(), task.priority, task.queue_name, bool(task.run_after)]


def with_shop(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("north", *args, **kwargs)

    return wrapper


@task
@with_shop
def stock(shop, item):
    return [shop, item]


@task
def overrun():
    time.sleep(60)


@task
async def overrun_async():
    await asyncio.sleep(60)
