"""Tenants as an operator meets them: in filters, `show` and `status`, and never in metrics."""

from urllib.parse import quote

from tests.rig import until
from tests.web.rig import Api
from workerd.store.queries import tenants

ODD = "o'dd\x1b[31m\n%_[bold]"


def queue_up(site, *files):
    """Each file is a list of tenants, one for each job."""
    total = site.counts()["queued"]
    for names in files:
        site.drop([{"task": "echo", "tenant": name} for name in names])
        total += len(names)
        site.wait_for_count(total, "queued")


def paused(site):
    site.ask("pause", queue="default", paused=True)
    return site


def test_jobs_cancel_and_retry_keep_to_one_tenant(site):
    queue_up(paused(site.start()), [ODD, "7", None, ODD])
    site.wait(site.cli("submit", "echo", "--tenant", 7).stdout.strip(), "queued")
    assert [job["tenant"] for job in site.json("jobs", "--tenant", 7)] == ["7", "7"]
    assert site.json("cancel", "--tenant", "")["cancelled"] == 0
    assert site.json("cancel", "--tenant", ODD)["cancelled"] == 2
    assert site.json("cancel", "--tenant", 7)["cancelled"] == 2
    assert site.json("retry", "--tenant", ODD, "--state", "cancelled")["retried"] == 2
    assert [job["tenant"] for job in site.json("jobs", "--state", "queued")] == [ODD, None, ODD]


def test_http_lists_and_bulk_actions_keep_to_one_tenant(site):
    api, query = Api(site).start(), f"?tenant={quote(ODD)}"
    queue_up(paused(site), [ODD, "other", None, ODD])
    assert [job["tenant"] for job in api.get(f"/jobs{query}").json["jobs"]] == [ODD, ODD]
    assert api.post(f"/cancel{query}").json == {"done": 2}
    assert api.post("/retry?tenant=other&state=cancelled").json == {"done": 0}
    assert api.post(f"/retry{query}&state=cancelled").json == {"done": 2}


def test_a_schedule_gives_its_jobs_a_tenant(site):
    site.start(schedules={"yearly": {"task": "echo", "cron": "0 0 1 1 *", "tenant": 7}})
    assert site.wait(site.ask("run_schedule", name="yearly"))["tenant"] == "7"


def test_a_tenant_at_its_limit_is_named_as_text_and_is_no_metric_label(site):
    queues = {"default": {"per_tenant": {"slots": 1}}, "slow": {"per_tenant": {"rate": "1/h"}}}
    site.start(queues=queues)
    site.run("boom", tenant=ODD, queue="slow")
    paced = site.submit("echo", tenant=ODD, queue="slow")
    site.wait(site.submit("hold", tenant=ODD), "running")
    behind = site.submit("echo", tenant=ODD)
    assert "the rate of its tenant" in site.wait(paced, "queued")["waiting_for"]
    assert "a slot of its tenant" in site.wait(behind, "queued")["waiting_for"]

    queue = site.json("status")["queues"]["default"]
    assert queue["per_tenant"] == {"slots": 1, "rate": None}
    assert queue["tenants"] == [{"name": ODD, "queued": 1, "running": 1}]
    status, shown = site.cli("status").stdout, site.cli("show", behind).stdout
    assert "slots: 1" in status
    assert status.count(r"o'dd\x1b[31m\n%_[bold]") == shown.count(r"o'dd\x1b[31m\n%_[bold]") == 2
    assert "\x1b" not in status + shown + site.log()
    until(lambda: 'queue="slow"' in site.get("/metrics")[1])
    assert "o'dd" not in site.get("/metrics")[1]


def busiest(site):
    with site.reader() as reader:
        assert reader.queues()["default"].tenants == []  # which is what a scrape reads
        queue = reader.queues_with_tenants()["default"]
    return [(each.name, each.queued) for each in queue.tenants], queue.tenants_partial


def test_the_busiest_are_counted_exactly_across_pages(site, monkeypatch):
    monkeypatch.setattr(tenants, "_PAGE", 4)
    queue_up(
        paused(site.start()), ["g"] * 1200 + [None] * 9, *map(list, ["abcdef", "cdeef", "cddee"])
    )
    queue_up(site, ["c", "c", "c", "c"])
    assert busiest(site) == ([("g", 1200), ("c", 7), ("e", 5), ("d", 4), ("f", 2)], False)


def test_counting_stops_in_a_crowd_and_still_finds_a_flood(site, monkeypatch):
    monkeypatch.setattr(tenants, "_PAGE", 4)
    queue_up(paused(site.start()), [f"t{number}" for number in range(100)], *[["a"]] * 7)
    queue_up(site, ["z"] * 5, ["z"] * 50)
    named, is_partial = busiest(site)
    assert (named[:2], is_partial) == ([("z", 50), ("a", 5)], True)
