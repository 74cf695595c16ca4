import os

import pytest

from workerd.config import find
from workerd.config.load import load_catalog
from workerd.core.catalog import Limits
from workerd.core.errors import CatalogError

TASKS = "tasks: {a: {call: 'm:f'}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        file = tmp_path / "workerd.yaml"
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_catalog(str(file))

    return load


def test_only_tasks_is_required(load, tmp_path):
    catalog = load(TASKS)
    assert (catalog.spool, catalog.state) == (f"{tmp_path}/spool", f"{tmp_path}/state")
    assert catalog.path == [str(tmp_path)] and catalog.http is None and "default" in catalog.queues
    task, kept = catalog.tasks["a"], catalog.retention
    assert (task.timeout, task.retries, task.on_crash) == (3600, 0, "rerun")
    assert (kept.succeeded, kept.failed) == (86400, 30 * 86400)
    assert catalog.metrics.listen == "127.0.0.1:9939"


def test_each_limit_can_be_set_alone(load):
    for name in ("job", "result", "file", "nesting", "output"):
        assert load(f"{TASKS}limits: {{{name}: 300}}").limits == Limits(**{name: 300})


def test_relative_paths_start_at_the_catalogs_folder(load, tmp_path):
    catalog = load("spool: ../s\npath: lib\nlog: {file: w.log}\ntasks: {a: {call: 'm:f', cwd: c}}")
    paths = [catalog.spool, *catalog.path, catalog.log.file, catalog.tasks["a"].cwd]
    assert [os.path.relpath(path, tmp_path) for path in paths] == ["../s", "lib", "w.log", "c"]


def test_yamls_guesses_never_change_text(load):
    catalog = load(
        "env: {A: no, B: 12:30, C: 0755, D: 1.10}\ntasks:\n  on: {command: [x, 0755, off]}"
    )
    assert catalog.env == {"A": "no", "B": "12:30", "C": "0755", "D": "1.10"}
    assert catalog.tasks["on"].command == ["x", "0755", "off"]


def test_a_catalog_means_the_same_however_it_is_saved_or_typed(load):
    clean = load("tasks:\n  a:\n    call: m:f\n    retries: 2\n    on_crash: fail\n")
    typed = (
        '\ufefftasks:\r\n  a: \r\n\r\n    Call: m:f\r\n    retries: "2"\r\n    on-crash: FAIL\r\n'
    )
    assert load(typed) == load(typed.encode("utf-16-le")) == clean


def test_anchors_share_settings(load):
    catalog = load(
        "x-slow: &slow {timeout: 2h, retries: 1}\ntasks: {a: {<<: *slow, call: 'm:f', retries: 2}}"
    )
    assert (catalog.tasks["a"].timeout, catalog.tasks["a"].retries) == (7200, 2)


def test_every_mistake_is_reported_at_once_with_its_line_and_a_fix(load, tmp_path):
    mistakes = {
        "pol: {size: 2}": 'did you mean "pool"',
        "pool: {size: {min: 5, max: 2}}": "above max",
        "queues: {mail: {rate: fast}}": "write 10/s",
        "metrics: {listen: localhost}": "HOST:PORT",
        "tasks:": None,
        "  a: {call: 'm:f', timout: 1}": 'did you mean "timeout"',
        "  a: {call: 'm:g'}": "duplicate key",
        "  b: {call: m.f}": "such as m:f",
        "  c: {call: 'm:f', timeout: 12:30}": "not a duration",
        "  d: {call: 'm:f', args: {country: no}}": 'write "no"',
        "  e: {call: 'm:f', args: {mode: 0755}}": 'write "0755"',
        "  f: {command: php job.php}": "never a shell line",
        "  h: {command: [php, {order}]}": "put quotes",
        "  i: {command: ['{program}']}": "cannot choose the program",
        "  j: {call: 'm:f', queue: mial}": 'did you mean "mail"',
        "  k: {builtin: clen}": 'did you mean "clean"',
        "  l: {timeout: 1}": "exactly one of",
        "  m: {call: 'm:f', on_failure: nobody}": "unknown task",
        "  n: {call: 'm:f', retries: -1}": "negative",
        "  o: {call: 'm:f', result: none}": "has no effect",
        "  p: {command: [x], roots: [/srv]}": "has no effect",
        "  q: {builtin: multi, retries: 3}": "has no effect",
        "  r: {builtin: multi, args: {nobody: [1]}}": "unknown task",
        "  t: {call: 'm:f', on_failure: s}": "cannot be a multi",
        "  s: {builtin: multi, args: {s: [null]}}": "nested",
    }
    with pytest.raises(CatalogError) as caught:
        load("\n".join(mistakes))
    wanted = [(line, fix) for line, fix in enumerate(mistakes.values(), 1) if fix]
    assert len(caught.value.problems) == len(wanted), caught.value
    for problem, (line, fix) in zip(caught.value.problems, wanted, strict=True):
        assert problem.startswith(f"{tmp_path}/workerd.yaml:{line}: ") and fix in problem


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no `tasks:`"),
        ("pool:\n  size:\xa04\n  max_jobs: 5", ":2: the line holds a no-break space"),
        ("```yaml\n" + TASKS + "```", "Markdown"),
        (TASKS + "env: {A:b}", "write `NAME: value`"),
        ("- a", "must be a map"),
        ("tasks:\n\ta: 1", ":2: the line is indented with a tab"),
        ("schedules:\n  a:\n    cron: */5 * * * *", 'needs quotes: cron: "\\*/5'),
        ("tasks: {a: [\n\n", "workerd.yaml:"),
        (b"# caf\xe9\n" + TASKS.encode(), "UTF-8"),
        ("x-a: " + "[" * 100_000, "nest"),
        ("tasks: {a: {call: 'm:f', args: &a {b: *a}}}", "aliases"),
        (
            "x-0: &a0 [x]\n"
            + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
            + "tasks: {a: {call: 'm:f', args: {b: *a12}}}",
            "aliases",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_catalog_is_refused_with_the_cause(load, text, cause):
    with pytest.raises(CatalogError, match=cause):
        load(text)


def test_the_catalog_is_the_given_one_or_the_variables_or_the_local_or_the_systems(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WORKERD_CONFIG", raising=False)
    monkeypatch.setattr(find, "SYSTEM_CATALOG", f"{tmp_path}/system.yaml")
    with pytest.raises(CatalogError, match="workerd init"):
        find.find_catalog()
    for name in ("system.yaml", "workerd.yaml"):
        (tmp_path / name).touch()
        assert find.find_catalog() == f"{tmp_path}/{name}"
    monkeypatch.setenv("WORKERD_CONFIG", "variable.yaml")
    assert find.find_catalog() == f"{tmp_path}/variable.yaml"
    assert find.find_catalog("given.yaml") == f"{tmp_path}/given.yaml"


@pytest.mark.parametrize(
    "command",
    [
        "[sh, -c, 'gzip {path}']",
        "[env, A=1, /bin/bash, -o, pipefail, -ec, --, 'gzip {path}']",
        "[python3.11, -c, 'open({path})']",
        "[php, -r, 'unlink({path});']",
    ],
)
def test_a_jobs_text_cannot_become_part_of_a_script(load, command):
    with pytest.raises(CatalogError, match=r"\{path\} would run a job's text as code"):
        load(f"tasks: {{a: {{command: {command}}}}}")
    assert "a" in load(f"tasks: {{a: {{command: {command}, args: {{path: fixed}}}}}}").tasks


@pytest.mark.parametrize(
    "command",
    [
        """[sh, -c, 'gzip "$1" ${{HOME}}', sh, '{path}']""",
        "[python3, tool.py, -c, '{path}']",
        "[python3, -m, tool, -c, '{path}']",
        "[sh, bin/tool, -c, '{path}']",
        "[flock, /run/lock, gzip, -c, '{path}']",
        "[gzip, -c, '{path}']",
        "[sh, -c, '{whole_script}']",
    ],
)
def test_a_placeholder_beside_a_script_is_fine(load, command):
    assert "a" in load(f"tasks: {{a: {{command: {command}}}}}").tasks
