"""The benchmarks' task code."""

import workerd


def noop(value=None):
    return value


def spin(rounds):
    total = 0
    for number in range(rounds):
        total += number
    return total


def chatter():
    for number in range(10):
        print("line", number)


def again():
    if workerd.current_job().attempt == 1:
        raise OSError("not yet")


def steps(count):
    job = workerd.current_job()
    for step in range(count):
        job.checkpoint(step)
