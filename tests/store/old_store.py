"""What must hold for a store that `make_format.py` wrote, on either database."""

from tests.rig import outcomes, until
from tests.store.make_format import CATALOG, FORMATS, JOBS, LARGE_RESULT, SHORT, name_host

RELEASED = sorted({int(file.name.partition(".")[0]) for file in FORMATS.iterdir()})
WAITS = {
    "scheduled": "its time",
    "queued": "which is paused",
    "merged": "job queued, into which it was merged",
    "locked": "held by job running",
    "after": "the jobs it runs after: running",
    "parent": "its children",
    "unexpanded": "the jobs it runs after: parent",
}


def check_it_opens_whole_and_finishes(site, version):
    name_host(site)
    site.start(**CATALOG)
    assert site.reply("succeeded")["result"] == JOBS[0]["args"]["value"]
    assert site.reply("failed")["error"]["message"] == "it broke"
    assert site.output("printed") == "nap of printed\n"
    assert [child["result"] for child in site.show("gathered")["result"]] == [1, 2]
    assert [site.show(id)["state"] for id in ("cancelled", "expired")] == ["cancelled", "expired"]
    for id, words in WAITS.items():
        assert words in site.show(id)["waiting_for"]

    assert site.wait("once")["error"]["kind"] == "interrupted"
    assert outcomes(site.wait("retrying")) == ["failed", "succeeded"]
    assert site.wait("expiring")["state"] == "expired"
    assert {site.wait(job["id"])["state"] for job in SHORT} == {"succeeded"}

    site.release()
    site.cli("resume", "paused")
    ids = ("queued", "merged", "locked", "after")
    assert [site.wait(id)["result"] for id in ids] == [1, 1, 2, 3]
    assert outcomes(site.show("running")) == ["interrupted", "succeeded"]
    assert [child["result"] for child in site.wait("parent")["result"]] == [4, None]
    assert [child["result"] for child in site.wait("unexpanded")["result"]] == [5]
    site.cli("retry", "cancelled")
    assert site.wait("cancelled")["state"] == "succeeded"

    def schedules():
        return {each["name"]: each for each in site.json("schedules")}

    assert schedules()["stopped"]["paused"]
    last = schedules()["ticking"]["last"]
    until(lambda: schedules()["ticking"]["last"] != last)
    if version >= 2:
        _check_what_came_with_format_2(site)
    assert site.counts()["waiting"] == 0


def _check_what_came_with_format_2(site):
    assert site.show("large")["result"] == LARGE_RESULT
    assert "put" in [each["name"] for each in site.json("schedules")]
    tenants = [(job["tenant"], job["result"]) for job in map(site.wait, ("a1", "a2", "b1"))]
    assert tenants == [("a", "a1"), ("a", "a2"), ("b", "b1")]
    site.ask("signal", id="workflow", name="late", value="1")
    assert site.wait("workflow")["result"] == ["first", 1, "kept"]
    assert "first" not in site.lines()
