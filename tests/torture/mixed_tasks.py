"""The tasks of the mixed trial, beside the sample ones."""

import time

import workerd


def probe(sent_at):
    with open("probes", "a") as probes:
        probes.write(f"{sent_at} {time.monotonic() - sent_at}\n")


def repeat(text, times):
    return text * times


def shout(text, times, then_fail):
    print(text * times)
    if then_fail:
        raise ValueError(text * times)


def count_results():
    return len(workerd.current_job().results)


def save(text, times):
    job = workerd.current_job()
    if job.saved is None:
        job.progress(1, 2, text)
        job.checkpoint(text * times)
    return len(job.saved)


def submit_more(count):
    job = workerd.current_job()
    for number in range(count):
        job.submit("echo", number, after=job.id)


def flow(text, times, children):
    job = workerd.current_job()
    size = len(job.step("repeat", repeat, text, times))
    job.sleep("nap", 0.05)
    results = job.gather("children", [{"task": "echo", "args": n} for n in range(children)])
    return [size, sum(results), job.wait_for("go", timeout=60)]


def alert(record):
    return record["id"]
