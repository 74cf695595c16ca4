"""What an app brings to the daemon: its packages, its variables and its own catalog files."""

import sys
import venv

import pytest

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
ENVIRON = "result = dict(os.environ)"


def make_virtualenv(folder, **modules):
    venv.create(folder, symlinks=True)
    for name, text in modules.items():
        (folder / "lib" / PYTHON / "site-packages" / name.replace("_", ".")).write_text(text)


def test_apps_libraries_win_in_workers_while_the_master_keeps_its_own(site):
    source = site.folder / "src"
    source.mkdir()
    (source / "editable.py").write_text("NAME = 'editable'")
    theirs = "NAME = 'the app'"
    make_virtualenv(site.folder / "env", yaml_py=theirs, msgspec_py=theirs, app_pth=str(source))
    command = ["python", "-c", "import yaml; print(yaml.NAME, end='')"]
    site.start({"script": {"command": command}}, workers=1, virtualenv="env")
    code = "import editable, msgspec, yaml; result = yaml.NAME, msgspec.NAME, editable.NAME"
    assert site.run("evaluate", code)["result"] == ["the app", "the app", "editable"]
    assert site.run("script")["result"] == "the app"


def test_reload_follows_a_flipped_release_to_its_virtualenv(site):
    for release in ("one", "two"):
        make_virtualenv(site.folder / release / "env", library_py=f"NAME = '{release}'")
    current, code = site.folder / "current", "import library; result = library.NAME"
    current.symlink_to("one")
    command = ["python", "-c", "import library; print(library.NAME, end='')"]
    site.start({"script": {"command": command}}, workers=1, virtualenv="current/env")
    current.unlink()
    current.symlink_to("two")
    assert [site.run("evaluate", code)["result"], site.run("script")["result"]] == ["one"] * 2
    site.cli("reload")
    assert [site.run("evaluate", code)["result"], site.run("script")["result"]] == ["two"] * 2


@pytest.mark.parametrize(
    ("inside", "complaint"),
    [
        ("lib/python3.9/site-packages", "made for python3.9; make it again with python3.11"),
        ("bin", "is not a virtual environment"),
    ],
)
def test_virtualenv_that_cannot_work_stops_the_start_with_the_reason(site, inside, complaint):
    (site.folder / "env" / inside).mkdir(parents=True)
    assert complaint in site.configure(virtualenv="env").cli("run", status=2).stderr


def test_tasks_get_the_catalogs_variables_in_order_and_no_others(site):
    (site.folder / "a.env").write_bytes(
        b"\xef\xbb\xbfFIRST=1\r\n\r\n# a note\r\nexport QUOTED='a $b #c'\r\n"
        b"PLAIN = p${FIRST} \r\nAWS_KEY=file\r\nLATER=a\r\nCATALOG=file\r\nEMPTY=\r\n"
    )
    (site.folder / "b.env").write_text("LATER=b")
    site.start(
        {"evaluate": {"env": {"TASK": "task"}}},
        workers=1,
        env={"AWS_REGION": "shell", "AWS_KEY": "shell", "SECRET": "shell"},
        env_file=["a.env", "b.env"],
        pass_env=["AWS_*"],
    )
    found = site.run("evaluate", ENVIRON)["result"]
    expected = {"FIRST": "1", "QUOTED": "a $b #c", "PLAIN": "p${FIRST}", "EMPTY": "", "LATER": "b"}
    expected |= {"AWS_REGION": "shell", "AWS_KEY": "file", "CATALOG": "file", "TASK": "task"}
    assert expected.items() <= found.items()
    assert "SECRET" not in found

    (site.folder / "b.env").write_text("LATER=changed")
    site.configure(workers=1, env_file=["a.env", "b.env"], env={"CATALOG": "catalog"}).cli("reload")
    found = site.run("evaluate", ENVIRON)["result"]
    assert (found["LATER"], found["CATALOG"]) == ("changed", "catalog")


def test_bad_env_file_is_named_by_line_without_showing_the_secret(site):
    site.configure(env_file="secrets.env")
    assert "secrets.env: env_file cannot be read" in site.cli("check", status=2).stderr
    (site.folder / "secrets.env").write_text("A=1\n\n\nTOKEN: hunter2\n")
    complaint = site.cli("run", status=2).stderr
    assert "secrets.env:4: write NAME=value" in complaint
    assert "hunter2" not in complaint


def test_included_files_add_tasks_at_a_reload_and_their_mistakes_name_them(site):
    folder = site.folder / "conf.d"
    site.start(workers=1, include=["conf.d/*.yaml"])
    folder.mkdir()
    (folder / "mail.yaml").write_text(
        "queues: {mail: {slots: 1}}\ntasks:\n  send: {call: 'tasks:echo', queue: mail}\n"
    )
    (folder / "empty.yaml").write_text("# nothing yet\n")
    (folder / "mail.yaml.dpkg-old").write_text("not: [yaml")
    site.cli("reload")
    assert site.run("send")["queue"] == "mail"

    (folder / "other.yaml").write_text("user: root\ntasks:\n  send: {call: 'tasks:echo'}\n")
    complaint = site.cli("reload", status=2).stderr
    assert "other.yaml:1: user: an included file holds only" in complaint
    assert f"other.yaml:3: tasks.send: it is also defined at {folder}/mail.yaml:3" in complaint
    assert site.run("send")["state"] == "succeeded"


def test_reload_refuses_a_new_submitters_group_rather_than_ignore_it(site):
    site.start(workers=1)
    site.configure(workers=1, submitters="others")
    assert "submitters has changed" in site.cli("reload", status=1).stderr
