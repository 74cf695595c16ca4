"""Workflows for the tests. Each function that a step runs notes that in the ledger."""

import asyncio
import contextlib
import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import workerd


class Declined(Exception):
    def __init__(self, code, *, card):
        super().__init__(f"declined with {code}")
        self.code, self.card = code, card


@dataclass
class Approval:
    by: str
    on: date


def note(word):
    with open("ledger", "a") as ledger:
        print(word, file=ledger)
    return word


async def anote(word):
    await asyncio.sleep(0)
    return note(word)


def unless_mended(word):
    note(word)
    if not os.path.exists("mended"):
        raise Declined(51, card="visa")
    return word


@workerd.task
def script(steps):
    """Each is a method of the job, with its arguments. `step` notes its name."""
    job, values = workerd.current_job(), []
    for method, name, *args in steps:
        values.append(getattr(job, method)(name, *([note, name] if method == "step" else args)))
    return values


@workerd.task
def deployed():
    with open("plan") as plan:
        return script([line.split() for line in plan])


@workerd.task
def dies_after_each_step(count):
    job = workerd.current_job()
    for number in range(count):
        job.step("work", note, number)
        if job.attempt == number + 1:
            os._exit(1)


@workerd.task
def price(cents: int) -> Decimal:
    return Decimal(cents) / 100


@workerd.task
def typed():
    job = workerd.current_job()
    seen = [job.step("price", price, 250), job.step("pair", lambda: (1, {"a": (2,)}))]
    seen += job.gather("prices", [price.job(125)])
    note(repr(seen))
    return repr(job.wait_for("approved", type=Approval))


@workerd.task
def pay(caught=False):
    job = workerd.current_job()
    job.step("reserve", note, "reserve")
    try:
        return job.step("charge", unless_mended, "charge")
    except Declined as error:
        note(f"{error} {error.code} {error.card}")
        if not caught:
            raise
    finally:
        job.step("release", note, "release")
    return job.wait_for("go")


@workerd.task(retries=1, backoff=0)
def escalate():
    job = workerd.current_job()
    try:
        job.wait_for("approved", timeout=0)
    except TimeoutError:
        job.step("escalate", unless_mended, "escalate")


@workerd.task
def swallows():
    job = workerd.current_job()
    with contextlib.suppress(BaseException):
        job.wait_for("approved")
    with contextlib.suppress(BaseException):
        return job.step("ship", note, "ship")


@workerd.task
def child(word, fails=False):
    return unless_mended(word) if fails else note(word)


@workerd.task
def family(jobs, **options):
    results = workerd.current_job().gather("all of them", jobs, **options)
    return [each.record["state"] if isinstance(each, Exception) else each for each in results]


@workerd.task
def misuse(how):
    job = workerd.current_job()
    if how == "nested":
        job.step("outer", lambda: job.step("inner", int))
    elif how == "unannotated":
        job.step("today", lambda: date(2027, 1, 4))
    elif how == "async":
        job.step("later", anote, "x")
    elif how == "large":
        job.step("text", lambda: "x" * 20_000)
    elif how == "name":
        job.step("", int)
    while True:
        job.step("again", lambda: "x" * 9000 if how == "total" else 0)


@workerd.task
def long(rounds, steps):
    job, total = workerd.current_job(), 0
    for _ in range(rounds):
        total += sum(job.step("one", lambda: 1) for _ in range(steps))
        job.sleep("pause", 0.001)
    return total


@workerd.task
def threaded(count):
    job = workerd.current_job()
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda n: job.step(f"s{n}", note, n), range(count)))
    job.sleep("replay", 0.001)
    return values


@workerd.task(retries=1, backoff=0)
def threads_with_one_name():
    job, both_run, first_is_done = workerd.current_job(), threading.Barrier(2), threading.Event()

    def branch(word):
        both_run.wait()
        if word == "second":
            first_is_done.wait()
        job.step("pack", note, word)
        first_is_done.set()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(branch, ["first", "second"]))


@workerd.task
def awaits_a_total():
    return repr(workerd.current_job().wait_for("go", type=Decimal))


@workerd.task
def threads_in_turn():
    job = workerd.current_job()
    values = [job.step("pack", note, 0)]
    for number in (1, 2):
        with ThreadPoolExecutor(1) as pool:
            values.append(pool.submit(job.step, "pack", note, number).result())
    values.append(job.step("pack", note, 3))
    job.sleep("replay", 0.001)
    return values


@workerd.task
async def same_names_in_plain_steps():
    job = workerd.current_job()

    async def branch(word):
        await job.astep(word, anote, word)
        job.step("pack", note, word)

    await asyncio.gather(branch("a"), branch("b"))


async def _branches(count):
    job = workerd.current_job()

    async def chain():
        return [await job.astep("chain", anote, f"c{n}") for n in range(3)]

    many = [job.astep("many", anote, f"m{n}") for n in range(count)]
    values = await asyncio.gather(job.await_for("go"), job.asleep("nap", 0.001), chain(), *many)
    return [*values, *await job.agather("kids", [child.job("kid")])]


@workerd.task
async def branches(count):
    return await _branches(count)


@workerd.task(concurrency=10)
async def shared_branches(count):
    return await _branches(count)


@workerd.task
async def same_names():
    job = workerd.current_job()

    async def branch(word):
        await job.astep("first", anote, word)
        await job.astep("second", anote, word)

    await job.astep("second", anote, "before")
    await asyncio.create_task(branch("alone"))
    await job.astep("second", anote, "after")
    await asyncio.gather(branch("a"), branch("b"))


async def _one_name_in_many_tasks(shape):
    """In each shape, three asyncio tasks take the step "pack". It returns what they packed."""
    job, semaphore, lock = workerd.current_job(), asyncio.Semaphore(2), asyncio.Lock()

    async def at_once(word):
        return await job.astep("pack", anote, word)

    async def after_a_wait(word):
        await asyncio.sleep(0.002 * "cba".index(word))
        return await at_once(word)

    async def in_a_child(word):
        return await asyncio.create_task(at_once(word))

    async def in_a_child_after_a_wait(word):
        await asyncio.sleep(0.002 * "cba".index(word))
        return await in_a_child(word)

    async def under_a_semaphore(word):
        async with semaphore:
            return await at_once(word)

    async def under_a_semaphore_after_a_wait(word):
        async with semaphore:
            return await after_a_wait(word)

    async def under_a_lock_after_a_wait(word):
        async with lock:
            return await after_a_wait(word)

    async def only_some_under_a_lock(word):
        async with contextlib.nullcontext() if word == "c" else lock:
            return await at_once(word)

    async def one_after_another():
        packed = [await asyncio.create_task(after_a_wait(word)) for word in "ab"]
        return [*packed, await at_once("c")]

    async def beside_the_parent():
        children = asyncio.gather(at_once("a"), at_once("b"))
        await asyncio.sleep(0)
        own = await at_once("c")
        return [*await children, own]

    function = locals()[shape]
    if function in (one_after_another, beside_the_parent):
        packed = await function()
    else:
        packed = await asyncio.gather(*map(function, "abc"))
    if job.attempt == 1:
        raise workerd.Snooze(0)
    return packed


@workerd.task
async def one_name(shape):
    return await _one_name_in_many_tasks(shape)


@workerd.task
async def one_name_with_own_factory(shape):
    loop = asyncio.get_running_loop()
    assert loop.get_task_factory() is None
    loop.set_task_factory(
        lambda loop, coroutine, **more: asyncio.Task(coroutine, loop=loop, **more)
    )
    try:
        return await _one_name_in_many_tasks(shape)
    finally:
        loop.set_task_factory(None)


@workerd.task
async def blocks_kept_by_successors(count):
    blocks = asyncio.get_running_loop().create_future()

    async def link(left):
        if left:
            link.successor = asyncio.create_task(link(left - 1))
        else:
            blocks.set_result(sys.getallocatedblocks())

    before = sys.getallocatedblocks()
    await link(count)
    return await blocks - before


@workerd.task(concurrency=10)
async def shared_one_name(shape):
    return await _one_name_in_many_tasks(shape)


@workerd.task(retries=1, backoff=0)
def translates(how):
    try:
        return workerd.current_job().step("call", unless_mended, "call")
    except Declined:
        open("mended", "w").close()
        raise {"retry": workerd.Retry(), "snooze": workerd.Snooze(0), "other": OSError()}[
            how
        ] from None


@workerd.task(retries=1, backoff=0)
def compensates():
    job = workerd.current_job()
    try:
        job.step("charge", unless_mended, "charge")
    except Declined:
        job.step("undo", note, "undo")
        raise OSError("undone") from None


@workerd.task
def sums():
    job = workerd.current_job()
    note(sum(job.step("one", lambda: 1) for _ in range(40)))
    while True:
        job.wait_for("go")


@workerd.task
def counts():
    def one(number):
        note(number)
        time.sleep(0.002)
        return os.path.exists("mended")

    next(n for n in itertools.count() if workerd.current_job().step("one", one, n))
