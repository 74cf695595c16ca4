"""backup against `zip -r`, and clean against `find -delete`. Needs zip and find.

Each figure is the best of a few rounds, taken in turns so that both sides meet the same load.
"""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from workerd import builtins
from workerd.api.context import CURRENT, RunningJob
from workerd.core.catalog import Catalog, Task

ROUNDS = 3
OLD_FILES = 100_000
SMALL_FILES = 20_000


class Unwatched:
    spool = ""

    def progress(self, seq: int, report: str) -> None:
        pass

    def checkpoint(self, seq: int, saved: str) -> bool:
        return True


def builtin(name: str, **args: Any) -> Callable[[], Any]:
    task, catalog = Task(builtin=name, args=args), Catalog(folder="/")
    run = builtins.prepare(msgspec.to_builtins(task), msgspec.to_builtins(catalog))
    return lambda: run(None)


def program(*argv: Any) -> Callable[[], Any]:
    return lambda: subprocess.run(argv, check=True)


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def source_tree(tree: Path) -> None:
    """Real text and binaries of mixed sizes: Python's own library."""
    skipped = shutil.ignore_patterns("site-packages", "__pycache__", "test", "config-*")
    shutil.copytree(sysconfig.get_path("stdlib"), tree, ignore=skipped, symlinks=True)


def small_tree(tree: Path) -> None:
    """Files of 1 KB, where the cost for each file counts most."""
    text = Path(os.__file__).read_bytes()
    for number in range(SMALL_FILES):
        folder = tree / str(number // 200)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_bytes(text[number : number + 1024])


def measure_backup(scratch: Path, name: str, fill: Callable[[Path], None]) -> dict[str, float]:
    tree, ours, theirs = scratch / name, scratch / "ours.zip", scratch / "theirs.zip"
    fill(tree)
    backup = builtin("backup", source=str(tree), zip=str(ours))
    zip_r = program("env", "-C", tree, "zip", "-qry", theirs, ".")
    rounds = []
    for _ in range(ROUNDS):
        theirs.unlink(missing_ok=True)  # or zip would only update it
        rounds.append((seconds(backup), seconds(zip_r)))
    backup_time, zip_time = map(min, zip(*rounds, strict=True))
    return {
        f"backup_{name}_seconds": backup_time,
        f"zip_{name}_seconds": zip_time,
        f"backup_{name}_time_ratio": backup_time / zip_time,
        f"backup_{name}_size_ratio": ours.stat().st_size / theirs.stat().st_size,
    }


def measure_clean(folder: Path) -> dict[str, float]:
    def on_old_files(action: Callable[[], Any]) -> float:
        for number in range(OLD_FILES):
            path = f"{folder}/{number}"
            os.mknod(path)
            os.utime(path, (0, 0))
        elapsed = seconds(action)
        if os.listdir(folder):
            raise RuntimeError("files were left")
        return elapsed

    folder.mkdir()
    clean = builtin("clean", dirs=[str(folder)])
    find = program("find", folder, "-type", "f", "-atime", "+7", "-mtime", "+7", "-delete")
    rounds = [(on_old_files(clean), on_old_files(find)) for _ in range(ROUNDS)]
    clean_time, find_time = map(min, zip(*rounds, strict=True))
    return {
        "clean_seconds": clean_time,
        "find_seconds": find_time,
        "clean_time_ratio": clean_time / find_time,
    }


def measure() -> dict[str, float]:
    token = CURRENT.set(RunningJob(Unwatched(), 0, "benchmark", "benchmark", 1, None))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return {
                **measure_backup(Path(scratch), "source", source_tree),
                **measure_backup(Path(scratch), "small", small_tree),
                **measure_clean(Path(scratch, "old")),
            }
    finally:
        CURRENT.reset(token)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
