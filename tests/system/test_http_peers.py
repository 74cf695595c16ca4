"""The API with real peers: PHP, nginx, schemathesis and PostgreSQL."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.rig import until
from tests.system.test_builtins_peers import SECRET, Php
from tests.web.rig import SUBMIT_TOKEN, TOKEN, Api

MANUAL = (Path(__file__).parents[2] / "docs/http.md").read_text()
SUBMIT = """
$job = ['id' => 1042, 'task' => 'echo', 'args' => ['Zoë/1'], 'callback' => $argv[3]];
echo file_get_contents("$argv[1]/jobs", false, stream_context_create(['http' => [
    'method' => 'POST',
    'header' => "Authorization: Bearer $argv[2]\\r\\nContent-Type: application/json",
    'content' => json_encode($job),
]]));
"""


def test_php_submits_over_http_and_is_called_back(site):
    (site.folder / "secret").write_text(SECRET)
    with closing(Php(site.folder)) as php:
        api = Api(site).start(outbound={"allow": [php.host], "secret_file": "secret"})
        command = ["php", "-r", SUBMIT, api.url, SUBMIT_TOKEN, f"http://{php.host}/done.php"]
        assert json.loads(subprocess.check_output(command))["id"] == "1042"
        [record] = until(php.accepted)
    assert (record["id"], record["result"], record["source"]) == ("1042", "Zoë/1", "http")


def test_the_manuals_nginx_serves_the_api_and_the_dashboard_under_a_prefix(site):
    folder = site.folder
    api = Api(site, listen="unix:http.sock", prefix="/workerd").start()
    location = re.search(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)[1]
    location = location.replace("/run/workerd", str(folder))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; client_body_temp_path {folder}/bodies;\n"
        f"server {{ listen 127.0.0.1:{api.port}; {location} }} }}"
    )
    nginx = subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"])

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", api.port)) == 0

    try:
        until(listens)
        large = "x" * 2_000_000  # over the limit that nginx has by default
        job = {"task": "echo", "args": large}
        assert api.post("/workerd/jobs?wait=30s", job).json["result"] == large
        script = re.search(r'src="(.*?)"', api.get("/workerd/", token=None).text)[1]
        assert api.get(f"/workerd/{script}").headers.get_content_type() == "text/javascript"
        assert api.get("/workerd/openapi.json").json["servers"] == [{"url": "/workerd"}]
    finally:
        nginx.terminate()
        nginx.wait()


def test_schemathesis_finds_the_api_as_its_document_says(site):
    api = Api(site).start(schedules={"yearly": {"task": "echo", "cron": "0 0 1 1 *"}})
    api.post("/jobs", [{"task": "echo", "args": [{"a": 1}]}, {"task": "boom", "id": "known"}])
    (site.folder / "schemathesis.toml").write_text('[parameters]\n"path.id" = "known"\n')
    site.refusal({"task": "none"})
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}", "--max-examples", "15", "--seed", "1"),
        *("--phases", "examples,coverage,fuzzing", "--checks", "all"),
        # A schema cannot know the catalog's tasks, and the API takes more spellings than it lists.
        *("--exclude-checks", "positive_data_acceptance,negative_data_rejection"),
    ]
    env = {**os.environ, "no_proxy": "*"}
    done = subprocess.run(command, cwd=site.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert "fault" not in site.log().replace("default", "")


def test_searches_and_the_api_work_on_postgres(tmp_path):
    tests = [f"tests/web/test_{name}.py" for name in ("search", "operate")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.system.on_postgres", *tests]
    done = subprocess.run([*command, "--basetemp", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]
