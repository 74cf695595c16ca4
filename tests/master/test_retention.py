from tests.rig import until


def test_jobs_replies_and_rejected_files_go_when_their_time_is_up(site):
    site.start(retention={"succeeded": 0.2, "failed": "1h", "replies": 1, "rejected": 1})
    good, bad = site.submit("mark", "ran", reply=True), site.run("boom")["id"]
    pending = site.submit("echo", delay="1h")
    site.reply(good)
    site.refusal("broken")
    until(lambda: site.show(good) is None)
    until(lambda: not [*site.replies.iterdir(), *site.rejected.iterdir()])
    assert [site.show(id)["state"] for id in (bad, pending)] == ["failed", "scheduled"]
    site.drop({"id": good, "task": "mark", "args": "ran"})
    until(lambda: site.lines() == ["ran", "ran"])


def test_a_result_is_kept_while_a_dependent_or_a_parent_still_needs_it(site):
    site.start({"multi": {"builtin": "multi"}}, retention={"succeeded": 0})
    code = "result = workerd.current_job().results['early']; mark(result)"
    site.drop(
        [
            {"id": "early", "task": "echo", "args": "kept"},
            {"id": "p", "task": "multi", "args": {"echo": [1], "hold": ["a"]}, "reply": True},
            {"id": "late", "task": "evaluate", "args": code, "after": ["early", "p"]},
        ]
    )
    site.wait("p@1")
    site.submit("mark", "canary", id="canary")
    until(lambda: "canary" in site.lines() and site.show("canary") is None)
    site.release()
    assert site.reply("p")["result"][0]["result"] == 1
    until(lambda: "kept" in site.lines())
    until(lambda: not any(site.counts().values()))


def test_under_steady_load_the_stores_size_levels_off(site):
    site.start(retention={"succeeded": 0})
    sizes = []
    for round_ in range(4):
        site.drop([*[{"task": "echo", "args": "x" * 500}] * 3000, {"task": "mark", "args": round_}])
        until(lambda n=round_: str(n) in site.lines() and not any(site.counts().values()))
        with site.reader() as reader:
            if reader.db.shared:  # PostgreSQL reuses space only after its own vacuum
                return
        site.stop()  # which folds the write-ahead log into the file
        sizes.append(site.start().metric("workerd_store_bytes"))
    assert sizes[-1] < 3000 * 1000 * 2
