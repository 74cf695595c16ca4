"""PHP on every side of a job: as the command, the page that is grabbed, and the callback."""

import json
import os
import signal
import subprocess
from contextlib import closing
from pathlib import Path

from tests.rig import outcomes, until
from tests.system.test_builtins_peers import SECRET, Php, snapshot, unzip

EXAMPLE = Path(__file__).parents[2] / "docs/examples/reindex.php"
REINDEX = {"command": ["php", str(EXAMPLE)], "result": "json"}


def pages(count):
    return [f"page {number + 1}" for number in range(count)]


def test_the_php_example_works_in_turns(site):
    job = site.start({"reindex": {**REINDEX, "slice": "1ms"}}).run("reindex", {"pages": 4})
    assert outcomes(job) == ["yielded"] * 4 + ["succeeded"]
    assert (job["result"], job["progress"]["done"]) == ({"indexed": 4}, 4)
    assert site.lines("index.txt") == pages(4)


def test_the_php_example_killed_three_times_does_at_most_three_units_twice(site):
    id = site.start({"reindex": REINDEX}, workers=1).submit("reindex", {"pages": 10**9})
    for kill in (1, 2, 3):
        goal = len(site.lines("index.txt")) + 25
        until(lambda goal=goal: len(site.lines("index.txt")) > goal)
        os.kill(site.show(id)["pid"], signal.SIGKILL)
        until(lambda crashes=kill: outcomes(site.show(id)).count("crash") == crashes)
    site.wait(id, "running")
    site.stop()
    done = site.lines("index.txt")
    assert list(dict.fromkeys(done)) == pages(len(set(done))) and len(done) - len(set(done)) <= 3


def test_a_grab_from_a_php_page_reaches_a_php_page_that_checks_the_signature(site):
    (site.folder / "secret").write_text(SECRET)
    (site.folder / "page.php").write_text('<?php echo "<p>", $_POST["name"], "</p>";')
    with closing(Php(site.folder)) as php:
        tasks = {name: {"builtin": name} for name in ("grab", "multi")}
        site.start(tasks, outbound={"allow": [php.host], "secret_file": "secret"})
        page = {"url": f"http://{php.host}/page.php", "data": {"name": "Zoë & +"}}
        done = f"http://{php.host}/done.php"
        child = {
            "id": "g",
            "task": "grab",
            "args": page,
            "callback": {"url": done, "format": "form"},
        }
        record = site.reply(site.submit("multi", [child], callback=done, reply=True))
        until(lambda: len(php.accepted()) == 2)
        form = {"msg_id": "g", "state": "succeeded", "url": page["url"], "status": "200"}
        assert sorted(php.accepted(), key=len) == [{**form, "result": "<p>Zoë & +</p>"}, record]


def test_unzip_restores_a_backup_that_php_asked_for(site):
    source = site.folder / "files/source"
    (source / "a/empty").mkdir(parents=True)
    (source / "a/Grüße.txt").write_text("é" * 1000)
    site.start({"backup": {"builtin": "backup", "roots": ["files"]}})
    code = """file_put_contents('spool/incoming/a.json', json_encode([
        'id' => 1, 'task' => 'backup', 'reply' => 1, 'run_at' => new DateTime('now Europe/Berlin'),
        'args' => ['source' => 'files/source', 'zip' => 'files/a.zip'],
    ], JSON_PRETTY_PRINT));"""
    subprocess.run(["php", "-r", code], cwd=site.folder, check=True)
    unzip("-q", site.reply("1")["result"]["zip"], "-d", site.folder / "restored")
    assert snapshot(site.folder / "restored") == snapshot(source)


def test_every_date_format_of_php_that_has_a_zone_gives_the_same_time(site):
    code = """$at = new DateTime('2037-03-01 09:30:05 Europe/Berlin');
        $formats = [DATE_ATOM, DATE_COOKIE, DATE_ISO8601, DATE_RFC822, DATE_RFC850, DATE_RFC1036,
            DATE_RFC1123, DATE_RFC3339_EXTENDED, DATE_RSS, 'c', 'r', 'U',
            'Y-m-d H:i:s e', 'Y-m-d H:i:s T'];
        echo json_encode([$at, ...array_map([$at, 'format'], $formats)]);"""
    site.start()
    for form in json.loads(subprocess.check_output(["php", "-r", code])):
        job = site.wait(site.submit("echo", run_at=form), "scheduled")
        assert job["due_at"] == "2037-03-01T08:30:05.000000Z", form
