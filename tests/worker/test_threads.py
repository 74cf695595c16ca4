"""The list of a job's threads and futures, which any of its threads may add to."""

from threading import Thread

from workerd.api import threads


def test_work_is_not_forgotten_if_another_thread_adds_some_while_ended_work_is_dropped():
    job, going = object(), [True]
    others = [Thread(target=threads._add, args=(job, lambda: False))]

    def has_ended_as_another_thread_adds():
        while others:
            other = others.pop()
            other.start()
            other.join()
        return False

    threads._add(job, has_ended_as_another_thread_adds)
    for _ in range(1022):
        threads._add(job, lambda: False)
    threads._add(job, lambda: going)
    assert not others and threads.are_busy(job)
    going.clear()
    assert not threads.are_busy(job)
