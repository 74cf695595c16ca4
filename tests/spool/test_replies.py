"""How much work `replies/` takes. tests/system has who may read it."""

import json

from tests.rig import until


def test_a_report_of_progress_does_not_write_the_whole_record_again(site):
    code = (
        "import tasks; job = workerd.current_job()\n"
        "job.progress(1, 2); tasks.hold(); job.progress(2, 2); tasks.hold(gate='never')"
    )
    id = site.start().submit("evaluate", code, reply=True)
    progress, state = site.replies / f"{id}.progress", site.replies / f"{id}.state"
    until(progress.exists)
    before = state.read_text()
    site.release()
    until(lambda: json.loads(progress.read_text())["done"] == 2)
    assert state.read_text() == before


def test_more_replies_than_one_transaction_takes_are_all_written(site):
    site.start(log={"level": "error"})
    site.drop([{"task": "echo", "id": n, "reply": True, "expires_at": 1e9} for n in range(2500)])
    until(lambda: len(list(site.replies.glob("*.json"))) == 2500)
