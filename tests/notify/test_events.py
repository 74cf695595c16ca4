"""What is told, by a real daemon."""

import os
import resource
import time

import workerd
from tests.rig import until


def test_job_that_failed_for_good_is_told_once_with_its_cause_and_log_and_then_its_recovery(
    site, mailbox
):
    command = ["sh", "-c", "test -e mended || { seq 100; echo no such table >&2; exit 3; }"]
    site.start({"dump": {"command": command, "retries": 1, "backoff": 0}})
    job = site.run("dump", {"password": "hunter2"})
    mail = mailbox.wait("1 job of dump failed")
    body = mail.get_content()
    assert mail["To"] == "ops@localhost" and job["id"] in body and "hunter2" not in body
    assert "status 3: no such table" in body and "    100\n" in body and "    50\n" not in body
    assert [each["what"] for each in site.json("notify")["alerts"]] == ["1 job of dump failed"]
    site.stop()
    (site.folder / "mended").touch()
    site.start().run("dump")
    mailbox.wait("works again")
    assert mailbox.subjects() == ["1 job of dump failed", "dump works again, after 1 job failed"]


def test_many_like_failures_make_one_message_and_a_count(site, mailbox):
    site.start()
    site.drop([{"task": "evaluate", "args": f"raise OSError('row {n}')"} for n in range(500)])
    site.wait_for_count(500, "failed")
    mailbox.wait("of evaluate failed")
    site.run("evaluate", "pass")
    mailbox.wait("works again, after 500 jobs failed")
    assert len(mailbox.subjects()) == 2


def test_failure_is_not_told_again_by_the_jobs_that_it_brings_down(site, mailbox):
    site.start({"group": {"builtin": "multi"}, "quiet": {"call": "tasks:boom", "notify": False}})
    site.run("quiet")
    parent = site.submit("group", [{"task": "boom"}, {"task": "echo"}])
    assert site.run("mark", "x", after=[parent])["state"] == "failed"
    mailbox.wait("boom failed")
    assert [each["what"] for each in site.json("notify")["alerts"]] == ["1 job of boom failed"]


def test_failed_child_of_a_gather_is_told_once_and_a_later_failure_is_told_too(site, mailbox):
    gather = "import workerd; workerd.current_job().gather('kids', [{'task': 'boom'}]"
    site.start()
    assert site.run("evaluate", f"{gather})")["error"]["kind"] == "dependency"
    mailbox.wait("boom failed")
    assert [each["what"] for each in site.json("notify")["alerts"]] == ["1 job of boom failed"]
    site.run("evaluate", f"{gather}, return_failures=True); 1 / 0")
    mailbox.wait("1 job of evaluate failed")


def test_task_can_have_its_own_recipients_and_arguments_are_shown_when_asked_for(site, mailbox):
    mailbox.settings["args"] = True
    site.start({"boom": {"mail": ["dba", "ann@localhost"]}}).run("boom", {"message": "order 17"})
    mail = mailbox.wait("boom failed")
    assert mail["To"] == "dba, ann@localhost"
    assert '{"message": "order 17"}' in mail.get_content()
    assert "Traceback" in mail.get_content()


def test_missed_tick_is_told_when_the_daemon_is_back(site, mailbox):
    schedule = {"task": "hold", "every": "20ms", "missed": "skip"}
    site.start({"hold": {"on_crash": "fail", "timeout": 60}}, schedules={"often": schedule})
    until(site.lines)
    site.kill(everything=True)
    back_at = time.time() + 1.1  # with a shared store, a shorter absence misses nothing
    until(lambda: time.time() > back_at)
    site.start()
    assert "workerd schedules run often" in mailbox.body("often missed")
    assert site.metric("workerd_schedule_last_missed_timestamp_seconds", schedule="often")
    site.release()
    mailbox.wait("often runs again")
    assert len([each for each in mailbox.subjects() if "often" in each]) == 2


def test_schedule_that_was_left_paused_or_hangs_is_overdue_until_a_success(site, mailbox):
    expecting = {"cron": "@yearly", "expect_success_within": "1h"}
    schedules = {"paused": {"task": "echo", **expecting}, "hung": {"task": "hold", **expecting}}
    site.start(schedules=schedules)
    site.ask("pause_schedule", name="paused", paused=True)
    site.wait(id := site.ask("run_schedule", name="hung"), "running")

    def expect_within(limit):
        for schedule in schedules.values():
            schedule["expect_success_within"] = limit
        site.configure(schedules=schedules).ask("reload")

    expect_within("1ms")
    body = mailbox.body("hung has had no success in time (and 1 more)")
    assert "The schedule is paused." in body and f"Its job {id} is still running." in body
    site.release()
    site.wait(id)
    del schedules["paused"]
    expect_within("1h")
    mailbox.wait("hung has succeeded again")
    assert len(mailbox.subjects()) == 2


def test_schedules_made_at_run_time_are_overdue_together_until_each_succeeds(site, mailbox):
    schedules = workerd.Client(site.start().spool).schedules
    yearly = {"task": "echo", "cron": "@yearly"}
    schedules.put("patient", **yearly, expect_success_within="1h")
    schedules.put("hasty", **yearly, expect_success_within="1ms")
    body = mailbox.body("run time) has had no success in time")
    assert "hasty" in body and "patient" not in body
    site.wait(site.ask("run_schedule", name="hasty"))
    schedules.put("hasty", **yearly, expect_success_within="1h")
    mailbox.wait("run time) has succeeded again")


def test_rejected_job_and_unreadable_file_are_told_and_then_that_it_has_stopped(site, mailbox):
    mailbox.settings["repeat"] = "200ms"
    site.start().drop([{"task": "echo"}, {"task": "ecko"}], "orders.jsonl")
    assert 'orders.jsonl:2: unknown task "ecko"' in mailbox.body("1 job rejected")
    os.symlink("nowhere", site.incoming / "link.json")
    until(lambda: any("link.json: " in mail.get_content() for mail in mailbox.mails()))
    until(lambda: not site.json("notify")["alerts"])


def test_broken_pool_is_told_though_its_env_file_is_what_is_missing(site, mailbox):
    pools = {"shop": {"env_file": "shop.env"}}
    site.start({"echo": {"pool": "shop"}}, pools=pools)
    assert "shop.env" in mailbox.body("pool is unhealthy")
    (site.folder / "shop.env").touch()
    site.ask("reload")
    mailbox.wait("pool is healthy again")
    assert len(mailbox.subjects()) == 2


def test_store_that_cannot_be_written_is_told_without_it(site, mailbox):
    site.start().run("echo")
    limit = 4000  # on a file's size: less than a page of the store, and more than a message
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    site.submit("echo")
    mailbox.wait("store is unhealthy")
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    mailbox.wait("store is healthy again")


def test_reload_turns_notify_on_and_only_the_chosen_events_are_told(site, mailbox):
    site.start(notify=None).run("boom")
    site.configure(notify={**mailbox.settings, "events": ["rejected"]}).ask("reload")
    site.run("boom")
    site.refusal({"task": "nothing"})
    mailbox.wait("rejected")
    assert [each["event"] for each in site.json("notify")["alerts"]] == ["rejected"]
