import pytest

from workerd import Fail
from workerd.builtins import folders

GIVING = {
    "clean": lambda path: ("clean", {}, {"dirs": [path], "expires": 0}),
    "source": lambda path: ("backup", {"zip": "made.zip"}, {"source": path}),
    "zip": lambda path: ("backup", {"source": "root"}, {"zip": f"{path}/a.py"}),
    "script": lambda path: ("script", {}, {"path": f"{path}/a.py"}),
    "save_to": lambda path: ("grab", {"url": "http://127.0.0.1:1"}, {"save_to": f"{path}/a.py"}),
}


@pytest.fixture(autouse=True)
def layout(tmp_path):
    for name in ("root", "root-sibling"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.py").write_text("print(1)")
    (tmp_path / "root/link").symlink_to("../root-sibling")
    (tmp_path / "root/loop").symlink_to("loop")


@pytest.mark.parametrize("giving", GIVING)
@pytest.mark.parametrize(
    "path", ["root-sibling", "root/../root-sibling", "root/link", "root/loop/../link"]
)
def test_a_path_that_resolves_outside_the_roots_is_refused(bench, tmp_path, giving, path):
    builtin, fixed, args = GIVING[giving](path)
    with pytest.raises(Fail, match='does not resolve inside the task\'s "roots"'):
        bench.task(builtin, args=fixed, roots=[tmp_path / "root"])(args)
    assert (tmp_path / "root-sibling/a.py").read_text() == "print(1)"


@pytest.mark.parametrize("giving", GIVING)
def test_without_roots_only_the_catalog_gives_paths(bench, giving):
    builtin, fixed, args = GIVING[giving]("root")
    with pytest.raises(Fail, match='"roots", and it has none'):
        bench.task(builtin, args=fixed)(args)


def test_a_root_may_itself_be_a_symlink(bench, tmp_path):
    assert bench.task("script", roots=[tmp_path / "root/link"])("root-sibling/a.py") == "1\n"


def test_a_symlink_that_appears_after_the_check_is_not_followed(tmp_path):
    (tmp_path / "root-sibling/deeper").mkdir()
    with pytest.raises(NotADirectoryError), folders.opened(f"{tmp_path}/root/link/deeper"):
        pass
