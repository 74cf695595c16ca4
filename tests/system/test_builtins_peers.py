"""Built-ins called directly, with unzip and PHP judging what they make."""

import base64
import json
import os
import re
import socket
import subprocess
import time
import zipfile
from pathlib import Path

import pytest

from tests.builtins.rig import Bench

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
CALLBACK_PAGE = Path(__file__).with_name("callback.php")


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        yield bench


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def backup(bench):
    run = bench.task("backup", args={"source": "source", "zip": "a.zip"})
    return lambda: run()["zip"]


def unzip(*args):
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    return subprocess.check_output(["unzip", *args], env=environment)


def snapshot(top):
    def facts(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, int(path.stat().st_mtime), path.is_dir() or path.read_bytes()

    return {path.relative_to(top): facts(path) for path in top.rglob("*")}


@pytest.mark.parametrize("zip64_from", [None, 1000], ids=["plain", "zip64"])
def test_unzip_restores_the_tree_as_it_was(backup, source, tmp_path, monkeypatch, zip64_from):
    if zip64_from:
        monkeypatch.setattr("workerd.builtins.zipformat._LARGE", zip64_from)
    (source / "a/b/empty").mkdir(parents=True)
    files = {
        "a/b/Grüße 日本語.txt": (0o644, 1_700_000_001, "é".encode() * 99_999),
        "a/run.sh": (0o755, 86400, b"echo"),
        "a/random": (0o600, 1, os.urandom(3 << 20)),
        "stored.gz": (0o640, 2_200_000_000, os.urandom(100_000)),
        "nothing": (0o444, 315_000_000, b""),
        os.fsdecode(b"latin-\xe9"): (0o644, 1_700_000_000, b"x"),
    }
    for name, (mode, moment, data) in files.items():
        (source / name).write_bytes(data)
        (source / name).chmod(mode)
        os.utime(source / name, (moment, moment))
    (source / "link").symlink_to("a/run.sh")
    (source / "a/b").chmod(0o750)
    unzip("-q", backup(), "-d", tmp_path / "restored")
    assert snapshot(tmp_path / "restored") == snapshot(source)


def test_a_time_that_the_format_cannot_hold_spoils_no_archive(backup, source):
    for moment in (-(10**9), 10**10):
        (source / f"at{moment}").write_text("x")
        os.utime(source / f"at{moment}", (moment, moment))
    assert unzip("-p", backup()) == b"xx"


@pytest.mark.timeout(300)
def test_unzip_accepts_a_file_over_4_gb(backup, source):
    with open(source / "large", "wb") as file:
        file.seek(4 << 30)
        file.write(b"the end")
    archive = backup()
    assert b"No errors detected" in unzip("-tq", archive)
    assert str((4 << 30) + 7).encode() in unzip("-l", archive)


def test_unzip_accepts_more_than_65535_members(backup, source):
    for number in range(66_000):
        os.mknod(f"{source}/{number}")
    archive = backup()
    assert unzip("-t", archive).count(b" OK\n") == 66_000
    with zipfile.ZipFile(archive) as reader:
        assert len(reader.namelist()) == 66_000


class Php:
    """PHP's own server, with the callback page as done.php."""

    def __init__(self, folder):
        (folder / "done.php").write_text(CALLBACK_PAGE.read_text())
        self._log = folder / "php.log"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = probe.getsockname()
        self.host = "{}:{}".format(*address)
        self._process = subprocess.Popen(
            ["php", "-d", f"error_log={self._log}", "-S", self.host, "-t", folder],
            env={**os.environ, "WORKERD_SECRET": SECRET},
        )
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(address) == 0:
                    return
            time.sleep(0.01)
        raise RuntimeError("php did not start")

    def accepted(self):
        log = self._log.read_text() if self._log.exists() else ""
        return [json.loads(job) for job in re.findall(r"job ended: (.*)", log)]

    def close(self):
        self._process.terminate()
        self._process.wait()


@pytest.fixture
def php(tmp_path):
    server = Php(tmp_path)
    yield server
    server.close()


def test_the_manuals_php_page_accepts_both_formats_and_no_other_key(bench, php, tmp_path):
    (tmp_path / "page.php").write_text('<?php echo "<p>", $_POST["name"], "</p>";')
    url = f"http://{php.host}/page.php"
    page = bench.task("grab", allow=[php.host])({"url": url, "data": {"name": "Zoë & +"}})
    record = {"id": "g.1", "state": "succeeded", "result": page, "error": None}
    args = {"url": f"http://{php.host}/done.php", "record": record, "grab": True}
    send = bench.task("callback", allow=[php.host], secret_file=tmp_path / "secret")

    (tmp_path / "secret").write_text("another key")
    with pytest.raises(ConnectionError, match="401"):
        send({**args, "format": "json"})
    (tmp_path / "secret").write_text(f"another key\n{SECRET}\n")
    send({**args, "format": "json"})
    send({**args, "format": "form"})
    form = {"msg_id": "g.1", "state": "succeeded", "url": url, "status": "200"}
    assert php.accepted() == [record, {**form, "result": "<p>Zoë & +</p>"}]
