import itertools
import json
import random

import pytest

from tests.rig import moment, until
from workerd.store.queries import search
from workerd.store.queries.reader import Filter
from workerd.store.queries.search import Search

CATALOG = {"queues": {"mail": {}, "held": {}}, "tasks": {"multi": {"builtin": "multi"}}}
WORDS = ["Zoë", "50%", "a_b", "a/b", 'say "hi"', "a!b", "plain", "500"]


@pytest.fixture(scope="module")
def stored(shared):
    """Every record of a store in which nothing moves any more, newest first."""
    pick = random.Random(7).choice
    shared.ask("pause", queue="held", paused=True)
    jobs = [
        {
            "id": f"j{n}",
            "task": pick(["echo", "echo", "boom"]),
            "args": pick(WORDS),
            "queue": pick(["default", "default", "mail", "held"]),
            "tenant": [None, "shop", "a\tb"][n % 3],
            "delay": pick([None] * 5 + ["1d"]),
        }
        for n in range(150)
    ]
    jobs[70] = {"id": "family", "task": "multi", "args": [{"task": "echo"}, {"task": "boom"}] * 9}
    for number, job in enumerate(jobs):  # as different encoders write them
        text = json.dumps(job, ensure_ascii=number % 2).replace("/", "\\/" if number % 2 else "/")
        shared.ask("submit", body=text.encode(), source="test")
    with shared.reader() as reader:

        def settled():
            records = reader.page(Filter(), 1000)[0]
            busy = ("queued", "running", "waiting")
            return all(r.state not in busy or r.queue == "held" for r in records) and records

        return until(settled)


@pytest.fixture
def reader(shared, monkeypatch):
    """Tiny windows and no time, so that every search goes through many cursors."""
    for name, value in (("_WINDOW", 7), ("_SLOW_WINDOW", 5), ("TIME_BUDGET", 0), ("_FEW", 25)):
        monkeypatch.setattr(search, name, value)
    with shared.reader() as made:
        yield made


def found(reader, chosen, limit=3):
    ids, cursor = [], 0
    while True:
        scan = search.Scan(reader, chosen, cursor)
        page, cursor = scan.page(limit), scan.cursor
        assert len(page) <= limit
        ids += [job.id for job in page]
        if not cursor:
            return ids


def test_pages_of_any_filter_hold_exactly_the_matches_in_order(stored, reader):
    states = (None, "succeeded", "failed", "queued", "scheduled", "expired")
    middle = moment(stored[80].created_at) - 1e-6
    for state, task, queue, parent, since in itertools.product(
        states, (None, "echo", "boom"), (None, "default", "held"), (None, "family"), (None, middle)
    ):
        expected = [
            job.id
            for job in stored
            if state in (None, job.state)
            and task in (None, job.task)
            and queue in (None, job.queue)
            and (not parent or job.id.startswith("family@"))
            and moment(job.created_at) >= (since or 0)
        ]
        chosen = Search(state=state, task=task, queue=queue, parent=parent, since=since)
        assert found(reader, chosen) == expected, chosen
    assert found(reader, Search(parent="nobody")) == []


@pytest.mark.parametrize("tenant", ["shop", "a\tb", "a\\tb", "sho%", "\0", "\udc80"])
def test_a_tenant_is_matched_exactly(stored, reader, tenant):
    expected = [job.id for job in stored if job.tenant == tenant]
    assert found(reader, Search(tenant=tenant)) == expected
    assert reader.count(Filter(tenant=tenant)) == len(expected)


@pytest.mark.parametrize("word", WORDS)
def test_text_is_found_literally_however_it_was_escaped(stored, reader, word):
    expected = [job.id for job in stored if json.loads(bytes(job.args)) == word]
    assert found(reader, Search(text=word.replace("a", "A"))) == expected != []


def test_groups_count_each_failed_job_once_across_pages(stored, reader):
    counts, cursor = {}, None
    while cursor != 0:
        scan = search.failures(reader, Search(), cursor or 0)
        for group in scan.groups():
            counts[group.key] = counts.get(group.key, 0) + group.jobs
        cursor = scan.cursor
    assert sum(counts.values()) == sum(job.state == "failed" for job in stored) > 20
    assert {key: len(found(reader, Search(failure=key))) for key in counts} == counts
