"""What any user can see of `workerd doctor`. tests/system has the checks that need root."""

import json
import socket
import subprocess


def findings(site, check):
    return json.loads(site.cli("doctor", "--json", status=None).stdout)[check]


def test_taken_port_is_a_problem_unless_the_daemon_itself_has_it(site):
    site.configure(workers=1)
    with socket.create_server(("127.0.0.1", site.port)):
        shown = site.cli("doctor", status=1).stdout
    assert "Address already in use" in shown
    assert f"fix: ss -ltnp sport = {site.port}" in shown
    assert not site.spool.exists()
    site.start()
    assert findings(site, "ports") == []


def test_loose_modes_are_found_and_the_printed_commands_fix_them(site):
    secrets = site.folder / "my $(secrets).env"
    secrets.write_text("A=1")
    site.start(workers=1, env_file=secrets.name)
    before = findings(site, "folders")
    loose = {site.incoming: 0o777, site.replies: 0o755, site.state: 0o755}
    for path, mode in (loose | {secrets: 0o644, site.catalog: 0o666}).items():
        path.chmod(mode)
    found = [f for f in findings(site, "folders") + findings(site, "catalog") if f not in before]
    assert len(found) == 5
    for finding in found:
        subprocess.run(finding["fix"], shell=True, check=True)
    assert findings(site, "folders") + findings(site, "catalog") == before


def test_every_pools_env_file_and_virtualenv_is_examined(site):
    (site.folder / "open.env").write_text("KEY=hunter2\n\nno value here\n")
    (site.folder / "open.env").chmod(0o644)
    pools = {
        "ml": {"virtualenv": "ml-venv", "env_file": "open.env"},
        "shop": {"env_file": "gone.env"},
    }
    site.configure(pools=pools)
    messages = "\n".join(each["message"] for each in findings(site, "pools"))
    assert "open.env:3: write NAME=value" in messages
    assert "gone.env: env_file cannot be read" in messages
    assert "pools.ml.virtualenv" in messages and "hunter2" not in messages
    assert any("open.env" in each["message"] for each in findings(site, "catalog"))
