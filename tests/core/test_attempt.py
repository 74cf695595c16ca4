from collections import Counter
from random import Random

from workerd.core.attempt import MAX_CRASHES, Ending, Outcome, backoff, verdict
from workerd.core.catalog import Task
from workerd.core.job import ENDED, Notes, State

SETBACKS = (Ending.FAILED, Ending.TIMEOUT, Ending.CRASH, Ending.INTERRUPTED, Ending.YIELDED)


def test_a_job_fails_exactly_when_one_of_its_allowances_is_spent():
    for seed in range(500):
        random, notes, seen = Random(seed), Notes(), Counter()
        task = Task(
            retries=random.randint(0, 5),
            on_crash=random.choice(["rerun", "fail"]),
            stated=["retries"],
        )
        state = State.QUEUED
        while state not in ENDED:
            ending = random.choice(SETBACKS)
            seen[ending] += 1
            outcome = Outcome(None, ending, 0, 0, 1, retry=random.choice([None, True]))
            state, wait = verdict(task, notes, outcome, random)
            cut_off = seen[Ending.CRASH] + seen[Ending.INTERRUPTED]
            spent = (
                seen[Ending.FAILED] + seen[Ending.TIMEOUT] > task.retries
                or seen[Ending.CRASH] == MAX_CRASHES
                or (task.on_crash == "fail" and cut_off > 0)
            )
            assert (state is State.FAILED) == spent, seed
            snoozed = ending is Ending.YIELDED and bool(outcome.retry)
            retried = not spent and ending in (Ending.FAILED, Ending.TIMEOUT)
            assert (wait > 0) == (retried or snoozed), seed


def test_the_wait_doubles_with_jitter_and_never_passes_its_cap():
    random, task = Random(1), Task(backoff=10, max_backoff=3600)
    for failures in (1, 2, 3, 9, 10, 100, 10**6):
        waits = [backoff(task, failures, random) for _ in range(100)]
        low, high = (
            (10 * 2 ** (failures - 1), 12.5 * 2 ** (failures - 1))
            if failures < 10
            else (2700, 3600)
        )
        assert low <= min(waits) and max(waits) <= high and len(set(waits)) == 100


def test_a_long_backoff_still_doubles_and_a_stated_cap_always_holds():
    assert 7200 <= backoff(Task(backoff=3600), 2, Random(1)) <= 9000
    assert 2700 <= backoff(Task(), 50, Random(1)) <= 3600
    assert 3.75 <= backoff(Task(max_backoff=5), 1, Random(1)) <= 5


def test_a_callback_waits_for_the_longer_of_retry_after_and_its_backoff():
    def wait(delay, **kind):
        outcome = Outcome(None, Ending.FAILED, 0, 0, 1, retry=True, delay=delay)
        return verdict(Task(retries=9, backoff=2, **kind), Notes(failures=5), outcome, Random(1))[1]

    assert 64 <= wait(3, builtin="callback") <= 80
    assert wait(500, builtin="callback") == 500
    assert wait(3, call="shop:sync") == 3
