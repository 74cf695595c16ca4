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


def outlast_a_sweep(site):
    canary = site.submit("mark", "canary")
    until(lambda: "canary" in site.lines() and site.show(canary) is None)


def test_a_failed_job_keeps_what_it_runs_after_for_its_retry(site):
    site.start(retention={"succeeded": 0})
    code = "assert workerd.current_job().attempt > 1; mark(workerd.current_job().results['need'])"
    need = {"id": "need", "task": "echo", "args": "kept"}
    site.drop([need, {"id": "late", "task": "evaluate", "args": code, "after": "need"}])
    assert site.wait("late")["state"] == "failed"
    outlast_a_sweep(site)
    site.cli("retry", "late")
    until(lambda: "kept" in site.lines() and site.show("need") is None)


def test_a_parent_goes_with_all_its_children_so_that_its_id_can_be_used_again(site):
    site.start({"multi": {"builtin": "multi"}}, retention={"failed": 0.5})
    inner = {"task": "multi", "args": {"mark": ["ran"], "echo": [0] * 1500}}
    job = {"id": "nightly", "task": "multi", "args": [inner, {"task": "boom"}]}
    for runs in (1, 2):
        site.drop(job)
        until(lambda runs=runs: len(site.lines()) == runs and site.show("nightly") is None)
        assert not any(site.counts().values())


def test_a_shorter_retention_applies_at_a_reload(site):
    id = site.start().run("echo")["id"]
    site.configure(retention={"succeeded": 0}).cli("reload")
    until(lambda: site.show(id) is None)


def test_a_backlog_that_sweeps_pass_over_still_goes_once_it_is_cancelled(site):
    site.start(retention={"succeeded": 0, "failed": 0})
    site.drop([{"task": "echo", "delay": "1h"}] * 5000)
    site.wait_for_count(5000, "scheduled")
    outlast_a_sweep(site)
    site.cli("cancel", "--state", "scheduled")
    until(lambda: not any(site.counts().values()))
