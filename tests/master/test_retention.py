import pytest

from tests.rig import until


def test_jobs_replies_and_rejected_files_go_when_their_time_is_up(site):
    site.start(retention={"succeeded": 0.2, "failed": "1h", "replies": 1, "rejected": 1})
    good, bad = site.submit("mark", "ran"), site.run("boom")["id"]
    pending = site.submit("echo", delay="1h")
    site.reply(site.submit("boom", reply=True))
    site.refusal("broken")
    until(lambda: site.show(good) is None)
    until(lambda: not [*site.replies.iterdir(), *site.rejected.iterdir()])
    assert [site.show(id)["state"] for id in (bad, pending)] == ["failed", "scheduled"]
    site.drop({"id": good, "task": "mark", "args": "ran"})
    until(lambda: site.lines() == ["ran", "ran"])


def test_a_result_is_kept_while_a_dependent_or_a_parent_still_needs_it(site):
    site.start({"multi": {"builtin": "multi"}}, retention={"succeeded": 0})
    code = "r = workerd.current_job().results; mark(r['early'] + ' %s' % r['p'][0]['result'])"
    site.drop(
        [
            {"id": "early", "task": "echo", "args": "kept"},
            {"id": "p", "task": "multi", "args": {"echo": [1], "hold": ["a"]}},
            {"id": "late", "task": "evaluate", "args": code, "after": ["early", "p"]},
        ]
    )
    site.wait("p@1")
    site.submit("mark", "canary", id="canary")
    until(lambda: "canary" in site.lines() and site.show("canary") is None)
    site.release()
    until(lambda: "kept 1" in site.lines())
    until(lambda: not any(site.counts().values()))


def test_under_steady_load_the_stores_size_levels_off(site):
    if "store" in site.base:
        pytest.skip("PostgreSQL reuses space only after its own vacuum")
    site.start(retention={"succeeded": 0})
    for round_ in range(4):
        site.drop([*[{"task": "echo", "args": "x" * 500}] * 3000, {"task": "mark", "args": round_}])
        until(lambda n=round_: str(n) in site.lines() and not any(site.counts().values()))
    site.stop()  # which folds the write-ahead log into the file
    assert 0 < site.start().metric("workerd_store_bytes") < 4 * 3000 * 1000 / 2
