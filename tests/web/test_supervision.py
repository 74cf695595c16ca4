import http.client
import os
import re
import signal
import socket
import ssl
from pathlib import Path

import pytest
import trustme

from tests.rig import alive, free_port, tree, until
from tests.web.rig import READ_TOKEN, TOKEN, answer_on, problem
from workerd.core.errors import WorkerdError

NEW_TOKEN = "new-0123456789abcdef"


def web_pids(site):
    return [
        pid
        for pid in tree(site.process.pid)
        if alive(pid) and Path(f"/proc/{pid}/comm").read_text() == "workerd-web\n"
    ]


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_taken_port_and_bad_token_file_are_clear_start_errors(fresh):
    site = fresh.site.configure()
    with socket.create_server(("127.0.0.1", fresh.port)):
        assert "http.listen: cannot listen on" in site.cli("run", status=1).stderr
    fresh.token_file.write_text("# ours\nshort\n")
    for command in ("run", "check"):
        assert f"{fresh.token_file}:2: a token under 16" in site.cli(command, status=2).stderr


def test_killed_process_comes_back_with_no_connection_refused_and_dies_with_the_master(fresh):
    site = fresh.start(workers=1).site
    [first] = web_pids(site)
    os.kill(first, signal.SIGKILL)
    until(lambda: not alive(first))
    assert fresh.post("/jobs?wait=30s", {"task": "echo", "args": 1}).json["result"] == 1
    until(lambda: "the web process was killed by SIGKILL" in site.log())
    [second] = web_pids(site)
    os.kill(second, signal.SIGSTOP)
    assert site.run("echo")["state"] == "succeeded"
    site.kill()
    until(lambda: not alive(second) and is_closed(fresh.port))


def test_process_that_keeps_exiting_is_restarted_ever_more_slowly(fresh):
    site = fresh.start(workers=1).site

    def pauses():
        return [float(each) for each in re.findall(r"restart_in=([\d.]+)", site.log())]

    for count in (1, 2, 3):
        assert fresh.get("/status").status == 200
        os.kill(web_pids(site)[0], signal.SIGTERM)
        until(lambda count=count: len(pauses()) == count)
    assert pauses() == [0.05, 0.1, 0.2]
    until(lambda: fresh.get("/status").json["problems"] == {})


def test_reload_swaps_tokens_under_a_waiting_client_and_a_bad_file_changes_nothing(fresh):
    site = fresh.start(workers=1).site
    waiting = fresh.send("POST", "/jobs?wait=5m", {"task": "hold", "id": "held"})
    site.wait("held", "running")
    fresh.token_file.write_text("")
    with pytest.raises(WorkerdError, match="holds no token"):
        site.ask("reload")
    assert fresh.get("/status").status == 200
    fresh.token_file.write_text(NEW_TOKEN)
    site.configure({"added": {"call": "tasks:echo"}}, workers=1).ask("reload")
    assert problem(fresh.get("/status", token=READ_TOKEN), 401)
    assert "added" in fresh.get("/access", token=NEW_TOKEN).json["tasks"]
    site.release()
    assert answer_on(waiting).json["state"] == "succeeded"


def test_reload_turns_the_api_on_moves_it_and_turns_it_off(fresh):
    site = fresh.site
    del site.base["http"]
    assert web_pids(site.start(workers=1)) == []
    site.configure(workers=1, http=fresh.settings).ask("reload")
    assert fresh.get("/status").status == 200
    old_port, fresh.port = fresh.port, free_port()
    moved = {**fresh.settings, "listen": fresh.port, "prefix": "ops/workerd/"}
    site.configure(workers=1, http=moved).ask("reload")
    assert fresh.get("/ops/workerd/status").status == fresh.get("/status").status == 200
    assert fresh.get("/ops/workerd").headers["Location"] == "/ops/workerd/"
    site.configure(workers=1).ask("reload")
    until(lambda: is_closed(old_port) and is_closed(fresh.port) and not web_pids(site))
    assert site.status()["problems"] == {}


def test_stop_answers_every_waiting_client(fresh):
    site = fresh.start(workers=1).site
    running = fresh.send("POST", "/jobs?wait=5m", {"task": "hold", "id": "running"})
    later = fresh.send("POST", "/jobs?wait=5m", {"task": "echo", "id": "later", "delay": "1d"})
    site.wait("running", "running"), site.wait("later", "scheduled")
    site.ask("stop", now=False)
    assert fresh.get("/status").json["state"] == "stopping"
    site.release()
    assert answer_on(running).json["state"] == "succeeded"
    assert answer_on(later).json == {"id": "later", "ids": ["later"]}
    assert site.process.wait(60) == 0


def test_renewed_certificate_is_served_after_a_reload(fresh):
    def issue():
        authority, trusting = trustme.CA(), ssl.create_default_context()
        pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        pem.write_to_path(fresh.site.folder / "server.pem")
        authority.configure_trust(trusting)
        return http.client.HTTPSConnection("127.0.0.1", fresh.port, context=trusting)

    fresh.settings["certificate"], first = "server.pem", issue()
    assert fresh.start(workers=1).get("/status", connection=first).status == 200
    second = issue()
    fresh.site.ask("reload")
    assert fresh.get("/status", connection=second).status == 200
    (fresh.site.folder / "server.pem").write_text("rubbish")
    with pytest.raises(WorkerdError, match=r"http\.certificate: .* must be a PEM chain"):
        fresh.site.ask("reload")


def test_unix_socket_replaces_an_abandoned_one_but_no_other_file(fresh, monkeypatch):
    site, path = fresh.site, fresh.site.folder / "http.sock"
    monkeypatch.chdir(site.folder)
    fresh.settings["listen"] = "unix:http.sock"
    path.write_text("precious")
    assert f"cannot listen on {path}" in site.configure().cli("run", status=1).stderr
    path.unlink()
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(path.name)
    site.start()
    connection = fresh.connect()
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(path.name)
    assert fresh.get("/status", token=TOKEN, connection=connection).status == 200
    site.stop()
    assert not path.exists()
