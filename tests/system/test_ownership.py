import os

import pytest

from workerd.linux.ownership import open_to_others


@pytest.fixture
def etc(tmp_path):
    (tmp_path / "etc/conf.d").mkdir(parents=True)
    (tmp_path / "etc/conf.d/a.yaml").touch(0o644)
    return tmp_path / "etc"


def test_file_is_roots_only_if_each_folder_above_it_is(etc):
    file = f"{etc}/conf.d/a.yaml"
    assert open_to_others(file) is None
    os.chmod(file, 0o664)
    assert open_to_others(file) == file
    os.chown(etc, 1, -1)
    assert open_to_others(file) == str(etc)


def test_links_are_judged_by_where_they_lie_and_where_they_lead(etc, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/current").symlink_to("../etc/conf.d")
    file = f"{tmp_path}/app/current/a.yaml"
    assert open_to_others(file) is None
    etc.chmod(0o777)
    assert open_to_others(file) == str(etc)
    os.chown(tmp_path / "app", 1, -1)
    assert open_to_others(file) == f"{tmp_path}/app"


def test_sticky_folder_guards_only_what_is_there(etc):
    (etc / "conf.d").chmod(0o1777)
    assert open_to_others(f"{etc}/conf.d/a.yaml") is None
    assert open_to_others(f"{etc}/conf.d/missing.yaml") == f"{etc}/conf.d"


def test_links_in_a_circle_are_not_followed_for_ever(etc):
    (etc / "loop").symlink_to("loop")
    assert open_to_others(f"{etc}/loop") == f"{etc}/loop"
