"""Every reader of a job that succeeded without a result says so."""

import asyncio
import json
import pickle
import sqlite3
from contextlib import closing

import pytest

import workerd
from tests.rig import Site
from tests.web.rig import TOKEN, Api

REASON = "it was too large"
MESSAGE = f"job big succeeded, but has no result: {REASON}"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("omitted"))) as site:
        api = Api(site).start()
        site.run("echo", id="big")
        with closing(sqlite3.connect(site.state / "jobs.db")) as store, store:
            store.execute("UPDATE jobs SET notes = ?", [json.dumps({"result_omitted": REASON})])
        yield api


@pytest.mark.parametrize("way", ["spool", "http"])
def test_result_raises_and_the_record_says_why(api, way):
    client = workerd.Client(api.site.spool)
    if way == "http":
        client = workerd.Client(url=api.url, token=TOKEN)
    handle = client.submit("echo", id="big", reply=True)
    assert handle.wait(30)["state"] == "succeeded"
    with pytest.raises(workerd.ResultOmitted, match=MESSAGE) as caught:
        handle.result(30)
    assert pickle.loads(pickle.dumps(caught.value)).record["result_omitted"] == REASON
    with pytest.raises(workerd.ResultOmitted):
        asyncio.run(handle.aresult(30))


def test_submit_with_wait_succeeds_and_prints_only_the_reason(api):
    done = api.site.cli("submit", "echo", "--id", "big", "--wait")
    assert (done.stdout, done.stderr) == ("", f"{MESSAGE}\n")


def test_show_gives_the_reason(api):
    lines = api.site.cli("show", "big").stdout.splitlines()
    assert f"result omitted {REASON}" in [" ".join(line.split()) for line in lines]
