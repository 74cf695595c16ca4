"""What holds for a client whichever way it reaches the daemon."""

import asyncio
import pickle
from datetime import UTC, datetime, timedelta

import pytest

import workerd
from tests.rig import Site, until
from tests.web.rig import TOKEN, Api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("routes"))
    yield Api(site).start()
    site.close()


@pytest.fixture(params=["spool", "http"])
def client(request, api):
    if request.param == "http":
        return workerd.Client(url=api.url, token=TOKEN)
    return workerd.Client(api.site.spool)


def test_arguments_come_back_as_they_went_in(client):
    value = {"text": "é\0\n\u2028😀", "big": 2**64 - 1, "float": 1.0, "empty": [{}, None]}
    assert client.submit("echo", {"value": value}, reply=True).result(30) == value


def test_job_is_created_before_it_starts(client):
    for _ in range(20):
        record = client.submit("echo", reply=True).wait(30)
        assert record["created_at"] <= record["started_at"]


def test_submit_many_gives_handles_in_order(client):
    handles = client.submit_many({"task": "echo", "args": [n], "reply": True} for n in range(50))
    assert [each.result(30) for each in handles] == list(range(50))
    assert client.submit_many([]) == []


def test_failure_raises_with_the_record_and_the_workers_traceback(client):
    with pytest.raises(workerd.JobFailed, match="failed: ValueError: no luck") as caught:
        client.submit("boom", ["no luck"], reply=True).result(30)
    assert "in boom" in caught.value.__notes__[0]
    assert pickle.loads(pickle.dumps(caught.value)).record["error"]["kind"] == "exception"


def test_another_handle_sees_state_and_progress_then_the_result(client, tmp_path):
    gate = tmp_path / "gate"
    code = (
        "workerd.current_job().progress(1, 4, 'one')\n"
        f"while not os.path.exists({str(gate)!r}): time.sleep(0.005)\nresult = 7"
    )
    handle = client.handle(client.submit("evaluate", [code], reply=True).id)
    record = until(lambda: (seen := handle.record()) and seen["progress"] and seen)
    assert record["state"] == "running"
    assert record["progress"] == {"done": 1, "total": 4, "message": "one"}
    with pytest.raises(TimeoutError, match=r"has not ended after 0\.05s"):
        handle.result(0.05)
    gate.touch()
    assert handle.result(30) == 7
    assert handle.record()["state"] == "succeeded"


def test_fields_take_python_values(client):
    first = client.submit("echo", ["a"], delay=timedelta(milliseconds=50))
    soon = datetime.now(UTC) + timedelta(milliseconds=50)
    code = "result = workerd.current_job().results"
    second = client.submit("evaluate", [code], after=first, run_at=soon, reply=True)
    assert second.result(30) == {first.id: "a"}


def test_same_job_under_its_id_runs_once(client, api, request):
    name = request.node.callspec.id
    for _ in range(2):
        assert client.submit("mark", [name], id=f"once-{name}", reply=True).result(30) == name
    assert api.site.lines().count(name) == 1


def test_async_forms_wait_together_without_blocking_the_loop(client):
    async def main():
        late = await client.asubmit("echo", delay="1h", reply=True)
        waiting = [asyncio.create_task(late.aresult()) for _ in range(40)]
        handles = await client.asubmit_many(
            [{"task": "echo", "args": [n], "reply": True} for n in range(3)]
        )
        results = await asyncio.gather(*(each.aresult(30) for each in handles))
        for each in waiting:
            each.cancel()
        with pytest.raises(TimeoutError):
            await late.await_end(0.01)
        return results, (await handles[0].arecord())["state"]

    assert asyncio.run(main()) == ([0, 1, 2], "succeeded")


def test_unknown_id_has_no_record_and_a_path_is_no_id(client):
    assert client.handle("never-sent").record() is None
    with pytest.raises(workerd.InvalidJob, match="is not an id"):
        client.handle("../../state/x")
