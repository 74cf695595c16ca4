"""Environments with workerd and Wagtail, on the latest Django and on 5.2. Each gives its `bin`."""

import glob
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
WAGTAIL = Path(__file__).with_name("wagtail.lock")
LTS = "Django==5.2.20"


def latest(folder):
    venv = _new_environment(_newer_python(folder / "python"), folder / "venv")
    pinned = ["-c", ROOT / "requirements.lock", "-r", WAGTAIL]
    _install(venv, *pinned, f"{ROOT}[django,postgres]", "pytest")
    return venv / "bin"


def lts(folder, programs):
    """It has a Django of its own, and takes all other packages from `latest`."""
    venv = _new_environment(programs / "python", folder)
    _install(venv, "--no-deps", LTS)
    (others,) = programs.parent.glob("lib/*/site-packages")
    (venv / others.relative_to(programs.parent) / "others.pth").write_text(str(others))
    command = venv / "bin/workerd"
    command.write_text(f'#!/bin/sh\nexec {venv}/bin/python -P -m workerd "$@"\n')
    command.chmod(0o755)
    return venv / "bin"


def _new_environment(python, folder):
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def _install(venv, *packages):
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *packages], check=True)


def _newer_python(folder):
    pyenv = sorted(glob.glob(str(Path.home() / ".pyenv/versions/3.1[2-9]*/bin/python")))
    named = [shutil.which(f"python3.{minor}") for minor in range(12, 20)]
    for python in filter(None, [sys.executable, *pyenv, *named]):
        check = [python, "-c", "import sys, venv; assert sys.version_info >= (3, 12)"]
        if not subprocess.run(check, capture_output=True).returncode:
            return python
    assert shutil.which("micromamba"), "Django 6 needs Python 3.12: install it, or micromamba"
    install = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.12"]
    subprocess.run(install, check=True)
    return folder / "bin/python"
