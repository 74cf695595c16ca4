"""Write the man page and the shell completions under a package's /usr/share, from the parser."""

import argparse
import sys
from pathlib import Path

import shtab
from argparse_manpage.manpage import Manpage

import workerd
from workerd.cli import build_parser

COMPLETIONS = {
    "bash": "bash-completion/completions/workerd",
    "zsh": "zsh/vendor-completions/_workerd",
}
SECTIONS = {
    "signals": """
.TP
.BR TERM ", " INT
Let running jobs end, then stop. A second one cuts them off.
.TP
.B HUP
Load the catalog and the task code anew.
.TP
.B USR1
Open the log file again.
.TP
.B USR2
As soon as no job is running, exit with status 75, so that the supervisor starts it anew.
""",
    "files": """
.TP
.I /etc/workerd/workerd.yaml
The catalog. Files in /etc/workerd/conf.d add tasks, queues and schedules.
.TP
.I /var/spool/workerd
Members of the group workerd\\-submit drop job files in incoming/ and read their own
replies in replies/.
.TP
.I /var/lib/workerd
The job store.
.TP
.I /usr/share/doc/workerd/docs
The manual.
""",
}


def man_page() -> str:
    parser = build_parser()
    parser.man_short_description = "run jobs from a spool folder in a supervised pool"
    details = {"project_name": "workerd", "version": workerd.__version__}
    page = Manpage(parser, _data={**details, "manual_title": "User Commands"})
    for heading, text in SECTIONS.items():
        page.add_section(heading, ">", text.strip())
    return str(page)


def completion(shell: str) -> str:
    parser = build_parser()
    complete_paths(parser)
    return shtab.complete(parser, shell)


def complete_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if action.metavar in ("FILE", "DIR"):
            action.complete = shtab.FILE if action.metavar == "FILE" else shtab.DIRECTORY
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                complete_paths(command)


def write(share: Path) -> None:
    files = {path: completion(shell) for shell, path in COMPLETIONS.items()}
    for path, text in {**files, "man/man1/workerd.1": man_page()}.items():
        (share / path).parent.mkdir(parents=True, exist_ok=True)
        (share / path).write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
