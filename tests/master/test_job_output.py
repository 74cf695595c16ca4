"""`log.output`."""

import json
import re

from tests.rig import until


def test_each_line_reaches_the_log_once_and_whole_while_the_job_runs(site):
    script = "printf 'one\\ntw'; until [ -e gate ]; do sleep 0.01; done; printf 'o\\n\\033[2Jend'"
    site.start({"talk": {"command": ["sh", "-c", script]}}, log={"output": True, "level": "error"})
    id = site.submit("talk")
    until(lambda: f"output job={id} task=talk line=one\n" in site.log())
    site.release()
    site.wait(id)
    site.stop()
    assert re.findall(r"line=(.*)", site.log()) == ["one", "two", '"\\x1b[2Jend"']


def test_flood_of_output_is_cut_and_stays_json(site):
    site.start(log={"output": True, "format": "json"})
    site.run("evaluate", "print('y\\n' * 400_000 + '\"' * 4500)")
    site.stop()
    entries = map(json.loads, site.log().splitlines())
    lines = [entry["line"] for entry in entries if entry["message"] == "output"]
    left_out = sum(int(count) for count in re.findall(r"(\d+) lines left out", str(lines)))
    assert lines.count("y") + left_out == 400_000
    assert "".join(line for line in lines if '"' in line) == '"' * 4500
