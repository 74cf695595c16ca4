"""What `status`, `show` and `jobs` tell an operator."""

import re
from contextlib import closing

from tests.rig import alive, until
from tests.service_manager import ServiceManager
from tests.web.rig import Api

POOLS = {"ml": {"size": {"min": 0, "max": 3}}}
SCORE = {"score": {"call": "tasks:hold", "pool": "ml"}}


def rows(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines()]


def test_status_lists_each_pool_and_scale_sizes_the_one_that_it_names(site):
    site.start(SCORE, workers=1, pools=POOLS)
    assert ["ml", "ok", "0-3", "0", "0"] in rows(site.cli("status").stdout)
    job = site.wait(site.submit("score"), "running")
    shown = rows(site.cli("status").stdout)
    assert [str(job["pid"]), "busy", "ml"] in [row[:3] for row in shown]
    assert site.cli("scale", 2, "--pool", "ml").stdout == "the pool ml has 2 workers\n"
    shown = rows(site.cli("top", "--interval", "10ms").stdout)
    assert ["ml", "ok", "2", "2", "1"] in shown and ["default", "ok", "1", "1", "0"] in shown
    assert 'did you mean "ml"' in site.cli("scale", 2, "--pool", "mll", status=2).stderr


def test_totals_are_the_sums_over_pools_and_keep_a_removed_pools_restarts(site):
    site.start({"die": {"call": "tasks:crash", "pool": "ml"}}, workers=1, pools=POOLS)
    site.run("die", 1)
    assert site.metric("workerd_pool_worker_restarts_total", pool="ml", reason="crash") == 1
    assert site.metric("workerd_pool_size", pool="ml") == 3
    until(lambda: site.metric("workerd_workers") == site.metric("workerd_pool_workers") >= 2)
    site.configure(workers=1).cli("reload")
    assert site.metric("workerd_worker_restarts_total", reason="crash") == 1


def test_processes_that_a_job_left_are_listed_and_then_how_they_ended(site):
    site.start({"spawn": {"command": ["sh", "-c", "sleep 600 >/dev/null 2>&1 &"]}}, workers=1)
    id = site.run("spawn")["id"]
    [pid] = [each["pid"] for each in until(lambda: site.show(id)["background"])[0]["processes"]]
    [row] = [row for row in rows(site.cli("status").stdout) if row[0] == id]
    assert (row[1], row[3]) == ("spawn", f"sleep ({pid})")
    assert re.search(rf"running +\w+ \({pid}\)", site.cli("show", id).stdout)
    site.cli("cancel", id)
    until(lambda: site.show(id)["background"][0]["state"] != "running")
    assert ["ended by a cancel", f"sleep ({pid})"] == rows(site.cli("show", id).stdout)[-1][2:]
    assert not alive(pid) and id not in site.cli("status").stdout


def test_a_result_that_was_left_out_is_not_listed_as_none(site):
    site.start({"chatty": {"command": ["seq", "5000"]}}, workers=1, limits={"result": "1KB"})
    reason = site.run("chatty")["result_omitted"]
    assert f"(result left out: {reason})" in site.cli("jobs").stdout


def test_a_commands_stderr_keeps_its_last_words_and_can_forge_no_row(site):
    script = r"seq -f 'warning %060g' 4 >&2; printf 'state  \033[2Jno such table\n' >&2; exit 3"
    site.start({"dump": {"command": ["sh", "-c", script]}}, workers=1)
    id = site.run("dump")["id"]
    [_, listed] = site.cli("jobs").stdout.splitlines()
    assert "sh exited with status 3" in listed and listed.endswith(r"\x1b[2Jno such table")
    shown = site.cli("show", id).stdout
    assert re.search(r"^ +state  \\x1b\[2Jno such table$", shown, re.MULTILINE)
    assert "\x1b" not in shown + site.cli("top", "--interval", "10ms").stdout + site.log()


def test_a_start_with_some_tasks_names_each_missing_thing_and_its_job_says_so(site):
    api = Api(site)
    tasks = {f"tool{n}": {"command": [f"./gone{n}"]} for n in range(5)}
    started = site.configure(tasks | {"report": {"call": "absent:run"}}, workers=1).cli("start")
    status, health = site.cli("status").stdout, site.get("/healthz")[1]
    for text in (started.stderr, status, health):
        assert all(f"./gone{n}" in text for n in range(5)) and "'absent'" in text
    assert site.status()["missing_code"].keys() == {*tasks, "report"}
    id = site.wait(site.submit("tool4"), "queued")["id"]
    for job in (site.json("show", id), api.get(f"/jobs/{id}").json):
        assert re.fullmatch(r"its task's code: .*tool4.*\./gone4[^;]*", job["waiting_for"])
    site.cli("pause", "default")
    assert (
        "paused" in site.json("show", site.wait(site.submit("echo"), "queued")["id"])["waiting_for"]
    )


def test_a_job_of_a_task_that_was_not_discovered_waits_for_its_module(site):
    module = site.folder / "shop.py"
    module.write_text("import workerd\n@workerd.task\ndef ship(): pass\n")
    site.start(workers=1, discover=["shop"]).cli("pause", "default")
    id = site.wait(site.submit("ship"), "queued")["id"]
    site.stop()
    assert "paused" in site.json("show", id)["waiting_for"]
    module.write_text("import carrier_sdk\n")
    with closing(ServiceManager()) as systemd:
        site.start(env=systemd.env)
        until(lambda: any(re.match("STATUS=.*carrier_sdk", line) for line in systemd.heard))
    assert re.match("its task's code: .*carrier_sdk", site.json("show", id)["waiting_for"])
