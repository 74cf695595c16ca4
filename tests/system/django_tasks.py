"""More tasks for the manual's Django site. This runs there as `reports/more.py`."""

import asyncio
import os
import time

from django.contrib.auth.models import User
from django.db import connection
from django.dispatch import receiver
from django.tasks import task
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
