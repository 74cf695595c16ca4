"""With several hosts, each judges only the jobs that it could run itself."""

from tests.master.test_progress import QUICK, complaint, outwait_patience
from tests.rig import until
from tests.torture.launcher import prefix

QUEUES = {"far": {}, "one": {"slots": 1}}


def test_only_a_job_that_this_host_could_start_makes_it_unhealthy(hosts):
    near, far = hosts("near", queues=QUEUES), hosts("far", queues=QUEUES)
    tasks = {"pinned": {"call": "tasks:hold", "hosts": ["far"]}}
    trigger = near.folder / "stalled"
    far.start(tasks, workers=1)
    faults = prefix(QUICK, f"claim_nothing:{trigger}")
    near.start(tasks, pool={"queues": ["default", "one"]}, prefix=faults)
    near.wait(near.submit("pinned", queue="one"), "running")
    near.drop(
        [{"task": "pinned"}, {"task": "echo", "queue": "far"}, {"task": "echo", "queue": "one"}]
    )
    near.wait_for_count(3, "queued")
    outwait_patience(near)
    trigger.touch()
    near.submit("mark", "x")
    assert 'task "mark" in the queue "default"' in complaint(near)
    far.release()
    until(lambda: near.get("/healthz")[0] == 200)


def test_a_job_waits_for_its_code_only_if_no_host_has_that(hosts):
    near, far = hosts("near"), hosts("far")
    tasks = {"tool": {"command": ["./tool"]}}
    near.start(tasks, workers=1)
    id = near.wait(near.submit("tool"), "queued")["id"]
    until(lambda: near.show(id)["waiting_for"].startswith("its task's code: on near, "))
    near.ask("pause", queue="default", paused=True)
    (far.folder / "tool").symlink_to("/bin/true")
    far.start(tasks, workers=1)
    until(lambda: "paused" in near.json("show", id)["waiting_for"])
