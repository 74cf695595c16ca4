"""Claimed files are taken up where the store says, and a transaction touches none of them."""

import json
from contextlib import closing

import apsw

from tests.rig import until
from tests.torture import kills, launcher, ledger


def line(name, task="mark"):
    return json.dumps({"task": task, "args": name}).encode() + b"\n"


def test_the_claims_and_bookmarks_of_format_1_are_resumed(site):
    site.start(workers=1).run("echo")
    site.stop()
    claimed = site.spool / ".claimed"

    def claim(serial, data):
        (claimed / f"{serial:016x}-0-{len(data):x}-0-{serial}.json").write_bytes(data)

    blanks = b" " * (33 << 20)
    bad = line("bad", "none")
    fault = json.dumps([[1, 0, len(bad)], "it was bad"]).encode() + b"\n"
    claim(1, line("large, stored") + blanks + line("large, left"))
    claim(2, line("large, not begun") + blanks)
    claim(3, line("small, stored"))
    claim(4, bad + line("half, stored") + line("half, left"))
    (claimed / f"{4:016x}.faults").write_bytes(fault + b'[[9, 0, 9], "never committed"]\n')
    claim(5, line("small, not begun"))
    half = {"offset": len(bad + line("half, stored")), "line": 3, "in_array": False}
    begun = {"offset": len(line("large, stored")), "line": 2, "in_array": False}
    marks = [
        {"serial": 4, "position": half, "good": 1, "bad": 1, "journal_size": len(fault)},
        {"serial": 1, "position": begun, "good": 1, "bad": 0, "journal_size": 0},
    ]
    with closing(apsw.Connection(str(site.state / "jobs.db"))) as store:
        update = "UPDATE hosts SET holdings = json_set(holdings, '$.bookmarks', ?)"
        store.execute(update, (json.dumps(marks),))
    ledger.drain(site.start())
    wanted = ["half, left", "large, left", "large, not begun", "small, not begun"]
    assert sorted(site.lines()) == wanted
    assert site.reason("4.json") == "4.json:1: it was bad\n"
    assert (site.rejected / "4.json").read_bytes() == bad


def test_a_rejection_and_its_reply_outlast_a_kill_right_after_their_commit(site):
    site.configure().drop([{"task": "echo"}, {"task": "none", "id": "a", "reply": True}], "a.json")
    kills.die_at(site, "after commit", 1)
    assert not any(site.replies.iterdir())
    site.start()
    assert site.reply("a")["error"]["kind"] == "rejected"
    assert site.reason("a.json").count("unknown task") == 1
    site.wait_for_count(1)


def test_no_file_is_read_or_synced_and_no_job_parsed_inside_a_transaction(site):
    site.configure(log={"level": "error"})
    site.drop(line("x" * 2000, "echo") * 600 + line("bad", "none"), "large.json")
    kills.die_at(site, "claim synced", 1)
    site.drop({"task": "echo", "id": "good", "reply": True})
    site.drop({"task": "echo", "id": "bad", "reply": True, "after": "nothing"})
    site.start(prefix=launcher.prefix("no_files_in_transactions"))
    assert [site.reply(id)["state"] for id in ("good", "bad")] == ["succeeded", "failed"]
    site.reason("large.json")
    site.wait_for_count(601)
    site.stop()


def test_a_job_that_cannot_even_be_checked_fails_alone_also_in_a_large_file(site):
    site.configure(log={"level": "error"})
    poison = json.dumps({"task": "echo", "id": "poison", "reply": True}).encode()
    site.drop(line("before"))
    site.drop(line("x" * 2000, "echo") * 1200 + poison, "large.json")
    site.drop(line("after"))
    site.start(prefix=launcher.prefix("misjudge:poison"))
    assert "cannot be stored" in site.reason("large.json")
    assert "cannot be stored" in site.reply("poison")["error"]["message"]
    until(lambda: sorted(site.lines()) == ["after", "before"])


def test_a_bad_job_is_rejected_though_a_look_at_its_claimed_file_fails(site):
    site.start(prefix=launcher.prefix("first_look_fails"))
    site.drop(line("good") + line("bad", "none"), "mixed.json")
    ledger.drain(site)
    assert (site.rejected / "mixed.json").read_bytes() == line("bad", "none")
    assert site.lines() == ["good"]
