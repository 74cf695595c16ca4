"""A token learns no more of another submitter's job than how it ended, unless it may read all."""

import pytest

from tests.rig import until
from tests.store.make_format import CATALOG
from tests.store.test_formats import store_of_format
from tests.web.rig import TOKEN, problem

SHOP, BLOG, READER = (f"{name}-0123456789abcdef" for name in ("shop", "blog", "reader"))
ORDER = {"id": "order", "task": "evaluate", "args": "result = 'sec' + 'ret'"}
FOLLOWER = {"task": "evaluate", "args": "result = workerd.current_job().results", "after": "order"}


def write_tokens(api, blog="submit"):
    api.token_file.write_text(f"{TOKEN}\n{SHOP} submit\n{BLOG} {blog}\n{READER} submit read\n")


@pytest.fixture
def web(fresh):
    write_tokens(fresh)
    return fresh


def run(api, job, token):
    return api.post("/jobs?wait=30s", job, token=token)


def is_withheld(record):
    message = record["error"]["message"]
    return "job order of `after` succeeded, but belongs to another submitter" in message


def test_a_repeat_gets_the_record_only_for_its_submitter_and_those_who_read_all(web):
    web.start()
    for token in (SHOP, SHOP, READER, TOKEN):
        assert run(web, ORDER, token).json["result"] == "secret"
    assert "belongs to another submitter" in problem(run(web, ORDER, BLOG), 403)
    assert "another submitter" in problem(run(web, {**ORDER, "reply": True}, BLOG), 422)
    assert web.post("/jobs", ORDER, token=BLOG).status == 202  # a new token may safely send again
    assert web.site.show("order")["attempts"] == 1


def test_results_go_only_to_the_same_submitter_and_those_who_read_all(web):
    web.start({"multi": {"builtin": "multi"}}).site.ask("pause", queue="default", paused=True)
    web.post("/jobs", ORDER, token=SHOP)
    tokens = {"shop": SHOP, "blog": BLOG, "reader": READER, "operator": TOKEN}
    for id, token in tokens.items():  # they become ready together, with the same `after`
        web.post("/jobs", {**FOLLOWER, "id": id}, token=token)
    web.site.ask("pause", queue="default", paused=False)
    for id in ("shop", "reader", "operator"):
        assert web.site.wait(id)["result"] == {"order": "secret"}
    assert is_withheld(web.site.wait("blog"))
    [child] = run(web, {"task": "multi", "args": [FOLLOWER]}, BLOG).json["result"]
    assert is_withheld(child)
    assert run(web, {"task": "echo", "args": 1, "after": "order"}, BLOG).json["result"] == 1


def test_a_merged_job_shares_the_result_by_the_same_rule(web):
    web.start().site.ask("pause", queue="default", paused=True)
    for id, token in {"order": SHOP, "shop": SHOP, "blog": BLOG, "reader": READER}.items():
        web.post("/jobs", {**ORDER, "id": id, "unique": "key"}, token=token)
    web.site.ask("pause", queue="default", paused=False)
    assert [web.site.wait(id)["result"] for id in ("shop", "reader")] == ["secret"] * 2
    merged = web.site.wait("blog")
    assert (merged["state"], merged["result"]) == ("succeeded", None)
    assert "belongs to another submitter" in merged["result_omitted"]


def test_shared_replies_withhold_nothing(web):
    web.start(share_replies=True)
    run(web, ORDER, SHOP)
    assert run(web, ORDER, BLOG).json["result"] == "secret"
    assert run(web, FOLLOWER, BLOG).json["result"] == {"order": "secret"}


def test_a_token_that_loses_read_keeps_its_jobs_but_not_the_right(web):
    write_tokens(web, blog="submit read")
    web.start()
    run(web, ORDER, SHOP)
    follower = {**FOLLOWER, "id": "follower"}
    assert run(web, follower, BLOG).json["result"] == {"order": "secret"}
    write_tokens(web, blog="submit")
    web.site.ask("reload")
    until(lambda: web.get("/access", token=BLOG).json["rights"] == ["submit"])
    assert run(web, follower, BLOG).status == 200
    assert is_withheld(run(web, {**follower, "replace": True}, BLOG).json)


def test_a_job_of_the_first_release_is_closed_to_a_token_that_only_submits(web):
    store_of_format(web.site, 1)
    web.start(**CATALOG)
    old = {"id": "printed", "task": "nap"}
    assert "belongs to another submitter" in problem(run(web, old, SHOP), 403)
    assert run(web, old, READER).json["result"] == "printed"
