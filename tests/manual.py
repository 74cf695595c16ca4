"""Follow a page of the manual as its reader would: write its files, and run its commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_BLOCK = re.compile(r"(?s)(?:([Ww]rite|Add to) `(\S+)`:\n\n)?```(\w+)\n(.*?)```")


def environment(programs=None):
    return {**os.environ, "PATH": f"{programs or Path(sys.executable).parent}:{os.environ['PATH']}"}


def shell(script, site, programs=None):
    command, env = ["bash", "-eo", "pipefail", "-c", script], environment(programs)
    done = subprocess.run(command, cwd=site.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(page, site, programs=None, settings=""):
    """A `console` block must print what it shows. Returns how many blocks were run."""
    ran = 0
    for verb, name, language, text in _BLOCK.findall((DOCS / page).read_text()):
        if name:
            # Tests run side by side, so the default port will not do.
            if name == "workerd.yaml" and verb != "Add to":
                text += f"metrics: {{listen: false}}\n{settings}"
            (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(site.folder / name, "a" if verb == "Add to" else "w") as file:
                file.write(text)
        elif language == "sh":
            shell(text, site, programs)
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
                assert shell(command, site, programs) == shown, command
        ran += language in ("sh", "console")
    return ran
