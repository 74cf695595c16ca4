from collections import Counter

from tests.rig import moment, until
from workerd.store.queries.reader import Filter


def marks(tenant, count, **fields):
    return [
        {"task": "mark", "args": f"{tenant}{number}", "tenant": tenant or None, **fields}
        for number in range(count)
    ]


def run_paused(site, *files):
    """The order in which one worker runs them, when all wait from the start."""
    site.start(workers=1)
    site.cli("pause")
    total = 0
    for jobs in files:
        site.drop(jobs)
        total += len(jobs)
        site.wait_for_count(total, "queued")
    site.cli("resume")
    site.wait_for_count(total)
    return site.lines()


def stored_tenants(db):
    with db.reading():
        return db.rows("SELECT tenant FROM tenant_rates UNION SELECT tenant FROM line")


def test_tenants_take_turns_and_each_keeps_its_order(site):
    order = run_paused(site, marks("a", 3), marks("b", 2), marks("", 3), marks("c", 1))
    assert order == ["a0", "b0", "0", "c0", "a1", "b1", "1", "a2", "2"]


def test_priority_comes_before_turns(site):
    urgent = marks("b", 2, priority=5) + marks("", 1, priority=3)
    assert run_paused(site, marks("a", 2), urgent) == ["b0", "b1", "0", "a0", "a1"]


def test_tenants_with_many_small_files_get_equal_shares(site):
    files = [[a, b] for a, b in zip(marks("a", 40), marks("b", 40), strict=True)]
    order = run_paused(site, *files, marks("c", 40))
    assert order == [f"{tenant}{number}" for number in range(40) for tenant in "abc"]


def test_a_flood_delays_another_tenant_by_the_running_job_alone(site):
    site.start(workers=1)
    site.drop([{"task": "hold", "args": str(number), "tenant": "big"} for number in range(2000)])
    until(lambda: site.lines())
    id = site.submit("hold", "small", tenant="small")
    site.wait(id, "queued")
    site.release()
    assert site.wait(id)["tenant"] == "small"
    assert site.lines()[:3] == ["start 0", "end 0", "start small"]


def test_a_tenant_at_its_slots_holds_up_nobody(site):
    site.start(workers=4, queues={"default": {"per_tenant": {"slots": 2}}})
    site.drop([{"task": "hold", "args": str(number), "tenant": 7} for number in range(50)])
    site.wait_for_count(2, "running")
    assert site.run("echo", tenant=8)["state"] == site.run("echo")["state"] == "succeeded"
    until(lambda: len(site.lines()) >= 2)
    assert sorted(site.lines()) == ["start 0", "start 1"]
    site.release()
    site.wait_for_count(52)


def test_each_tenant_has_its_own_rate_and_an_idle_one_leaves_nothing(site):
    queues = {"default": {"per_tenant": {"rate": "10/s"}}}
    site.start(queues=queues, retention={"rejected": "1s"})
    site.drop(marks("a", 12) + marks("b", 12) + marks("", 50))
    site.wait_for_count(74)
    with site.reader() as reader:
        jobs = reader.page(Filter(), 100)[0]
        starts = {t: [moment(job.started_at) for job in jobs if job.tenant == t] for t in "ab"}
        for tenant, other in ("ab", "ba"):
            assert max(starts[tenant]) - moment(jobs[0].created_at) > 1.09
            assert min(starts[tenant]) < max(starts[other])
        assert Counter(line[0] for line in site.lines()[:50]).keys() > {"a", "b"}
        until(lambda: not stored_tenants(reader.db))


def test_cancelling_a_tenants_first_job_lets_its_next_run(site):
    site.start(workers=1)
    site.cli("pause")
    ids = [site.submit("mark", name, tenant="a") for name in ("first", "second")]
    site.wait_for_count(2, "queued")
    site.cli("cancel", ids[0])
    site.cli("resume")
    site.wait(ids[1])
    assert site.lines() == ["second"]


def test_children_inherit_the_tenant(site):
    site.start(tasks={"multi": {"builtin": "multi"}})
    children = [{"task": "echo"}, {"task": "echo", "tenant": "own"}]
    parent = site.run("multi", children, tenant="shop")
    assert [site.show(f"{parent['id']}@{n}")["tenant"] for n in (1, 2)] == ["shop", "own"]


def test_a_tenants_slots_go_to_its_oldest_job_whatever_workers_that_needs(site):
    tasks = {"shared": {"call": "tasks:nap", "concurrency": 5}}
    site.start(tasks, queues={"default": {"per_tenant": {"slots": 1}}})
    site.cli("pause")
    first = site.submit("shared", [0, "open('ledger', 'a').write('async\\n')"], tenant="a")
    site.wait(first, "queued")
    site.drop(marks("a", 20))
    site.wait_for_count(21, "queued")
    site.cli("resume")
    site.wait_for_count(21)
    assert site.lines() == ["async", *[f"a{number}" for number in range(20)]]


def test_slots_that_a_reload_adds_count_the_jobs_that_already_run(site):
    site.start(workers=4)
    site.drop([{"task": "hold", "args": str(number), "tenant": "a"} for number in range(2)])
    site.wait_for_count(2, "running")
    site.configure(workers=4, queues={"default": {"per_tenant": {"slots": 2}}})
    site.cli("reload")
    third = site.submit("echo", tenant="a")
    site.run("echo", tenant="b")
    assert site.show(third)["state"] == "queued"
    site.release()
    site.wait_for_count(4)
