import errno
import os
import random
import zipfile

import pytest

from workerd import Fail


@pytest.fixture
def source(tmp_path):
    (tmp_path / "site/sub/empty").mkdir(parents=True)
    (tmp_path / "site/sub/naïve 日本.txt").write_text("text")
    return tmp_path / "site"


@pytest.fixture
def backup(bench, tmp_path, source):
    return bench.task("backup", roots=[tmp_path], args={"source": "site"})


@pytest.fixture(params=["nameless", "named"])
def partial_files(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(os, "O_TMPFILE", 0)  # which fails, as it does on NFS


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_archive_holds_the_tree_and_only_its_owner_reads_it(backup, source, tmp_path):
    (source / "link").symlink_to("../outside")
    (tmp_path / "outside").write_text("not for the archive")
    os.mkfifo(source / "pipe")
    result = backup({"zip": "new/folder/a.zip"})
    made = tmp_path / "new/folder/a.zip"
    assert contents(made) == {
        "link": b"../outside",
        "sub/": b"",
        "sub/empty/": b"",
        "sub/naïve 日本.txt": b"text",
    }
    counts = {"files": 1, "folders": 2, "symlinks": 1, "skipped": 1, "bytes": 4}
    assert result == {"zip": str(made), "size": made.stat().st_size, **counts}
    assert made.stat().st_mode & 0o777 == 0o600
    made.chmod(0o640)
    backup({"zip": made})
    assert made.stat().st_mode & 0o777 == 0o640


def test_files_of_any_size_come_back_and_progress_counts_their_bytes(backup, bench, source):
    draw = random.Random(1)
    sizes = [0, *(2**power + off for power in range(22) for off in (0, 1))]
    files = {
        f"{size}.{kind}": (draw.randbytes(size) if kind == "bin" else b"ab" * size)[:size]
        for size in sizes
        for kind in ("bin", "txt", "gz")
    }
    for name, data in files.items():
        (source / name).write_bytes(data)
    assert contents(backup({"zip": "a.zip"})["zip"]).items() >= files.items()
    total = sum(map(len, files.values())) + 4
    done = [report["done"] for report in bench.reports]
    assert {report["total"] for report in bench.reports} == {total}
    assert done == sorted(done)
    assert done[0] < done[-1] == total


@pytest.mark.parametrize("change", [0, 9 << 20])
def test_a_file_that_changes_size_meanwhile_leaves_a_valid_archive(backup, bench, source, change):
    (source / "log").write_bytes(b"x" * (3 << 20))
    bench.on_progress = lambda: os.truncate(source / "log", change)
    assert contents(backup({"zip": "a.zip"})["zip"])["log"] == b"x" * ((3 if change else 1) << 20)


@pytest.mark.usefixtures("partial_files")
def test_rotation_keeps_the_newest_and_no_archive_holds_another(backup, source):
    (source / "sub/a.zip").write_text("only the same name")
    for version in range(5):
        (source / "version").write_text(str(version))
        backup({"zip": "site/a.zip", "keep": 3})
    archives = ["a.zip", "a.zip.1", "a.zip.2"]
    assert sorted(os.listdir(source)) == [*archives, "sub", "version"]
    assert [contents(source / name)["version"] for name in archives] == [b"4", b"3", b"2"]
    assert [name for name in contents(source / "a.zip") if name[0] in "a."] == []
    assert "sub/a.zip" in contents(source / "a.zip")
    backup({"zip": "site/a.zip", "keep": 1})
    assert sorted(os.listdir(source)) == ["a.zip", "sub", "version"]


@pytest.mark.usefixtures("partial_files")
@pytest.mark.parametrize("locked", ["sub/file", "sub"])
def test_what_cannot_be_read_fails_by_name_and_spares_the_old_archive(bench, unprivileged, locked):
    (unprivileged / "site/sub").mkdir(parents=True)
    (unprivileged / "site/sub/file").write_text("first")
    args = {"source": f"{unprivileged}/site", "zip": f"{unprivileged}/a.zip", "keep": 2}
    backup = bench.task("backup", args=args)
    backup()
    (unprivileged / "site" / locked).chmod(0)
    with pytest.raises(OSError, match=f'cannot read ".*/site/{locked}": Permission denied'):
        backup()
    assert sorted(os.listdir(unprivileged)) == ["a.zip", "site"]
    assert contents(unprivileged / "a.zip")["sub/file"] == b"first"


def test_an_archive_that_does_not_reach_the_disk_replaces_nothing(backup, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a.zip").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r'cannot write ".*a\.zip": No space'):
        backup({"zip": "a.zip"})
    assert (tmp_path / "a.zip").read_text() == "old"


def test_a_missing_source_is_an_error_and_not_an_empty_archive(bench, tmp_path):
    backup = bench.task("backup", args={"source": "absent", "zip": "a.zip"})
    with pytest.raises(OSError, match=r'cannot read ".*/absent": No such'):
        backup()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("target", ["site", "new/"])
def test_a_folder_is_refused_as_the_archive(backup, target):
    with pytest.raises(Fail, match="is a folder"):
        backup({"zip": target})


def test_a_job_cannot_remove_copies_of_a_fixed_zip(bench, tmp_path):
    (tmp_path / "a").mkdir()
    (older := tmp_path / "a.zip.1").touch()
    fixed = {"source": str(tmp_path / "a"), "zip": str(tmp_path / "a.zip")}
    with pytest.raises(Fail, match="cannot remove copies"):
        bench.task("backup", args=fixed)({"keep": 1})
    assert older.exists()
