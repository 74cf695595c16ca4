import os
import time

import pytest

from workerd import Fail


def aged(path, read_days=8, written_days=8):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, (time.time() - read_days * 86400, time.time() - written_days * 86400))
    return path


@pytest.fixture
def clean(bench, tmp_path):
    return bench.task("clean", roots=[tmp_path])


def test_a_file_goes_only_when_both_its_times_are_over_a_week_old(clean, tmp_path):
    aged(tmp_path / "a/old")
    aged(tmp_path / "a/.hidden")
    aged(tmp_path / "a/read", read_days=6)
    aged(tmp_path / "a/written", written_days=6)
    aged(tmp_path / "a/sub/old")
    aged(tmp_path / "b/old")
    assert clean(["a", "b"]) == {"a": 2, "b": 1}
    assert sorted(os.listdir(tmp_path / "a")) == ["read", "sub", "written"]
    assert clean({"dirs": "a", "expires": "5d"}) == {"a": 2}
    assert (tmp_path / "a/sub/old").exists()


def test_options_choose_files_and_a_dry_run_only_counts(clean, tmp_path):
    files = [aged(tmp_path / name) for name in ("a/x.log", "a/b/c/y.tmp", "a/b/z.log.keep")]
    args = {"dirs": ["a"], "recursive": "yes", "pattern": ["*.log", "*.tmp"]}
    assert clean({**args, "dry_run": True}) == {"a": 2}
    assert all(file.exists() for file in files)
    assert clean({**args, "dry_run": "false"}) == {"a": 2}
    assert [file.exists() for file in files] == [False, False, True]


def test_no_symlink_is_followed(clean, tmp_path):
    precious = aged(tmp_path / "elsewhere/old")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/folder").symlink_to(precious.parent)
    (tmp_path / "a/file").symlink_to(precious)
    assert clean({"dirs": ["a"], "recursive": True, "expires": 0}) == {"a": 0}
    for spelling in ("a/folder", "a/folder/", "a/folder/."):
        with pytest.raises(Fail, match="is a symlink"):
            clean([spelling])
    assert precious.exists()


def test_nothing_is_removed_when_one_folder_is_refused(bench, tmp_path):
    old = aged(tmp_path / "a/old")
    with pytest.raises(Fail, match="roots"):
        bench.task("clean", roots=[tmp_path / "a"])(["a", "b"])
    assert old.exists()


def test_a_folder_named_twice_keeps_its_count(clean, tmp_path):
    aged(tmp_path / "a/old")
    assert clean(["a", "a"]) == {"a": 1}


def test_what_cannot_be_cleaned_fails_the_job_by_name_after_the_rest(bench, unprivileged):
    aged(unprivileged / "locked/stuck").parent.chmod(0o500)
    free = aged(unprivileged / "open/old")
    dirs = [f"{unprivileged}/{name}" for name in ("missing", "locked", "open")]
    clean = bench.task("clean", args={"dirs": dirs})
    with pytest.raises(OSError, match=r'missing": No such.*locked/stuck": Perm.*removed: 1'):
        clean()
    assert not free.exists()


@pytest.mark.parametrize("args", [{"expires": "1h"}, {"recursive": True}])
def test_a_job_cannot_remove_more_from_fixed_dirs(bench, tmp_path, args):
    kept = [aged(tmp_path / "a/young", 1, 1), aged(tmp_path / "a/sub/old")]
    clean = bench.task("clean", args={"dirs": [str(tmp_path / "a")]})
    with pytest.raises(Fail, match="cannot remove more"):
        clean(args)
    assert list(clean({"expires": "30d"}).values()) == [0]
    assert all(file.exists() for file in kept)
