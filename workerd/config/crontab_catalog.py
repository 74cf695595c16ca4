"""Writes the catalog that does what a crontab does, and names what it cannot do."""

import os
import pwd
import re
import shutil
import textwrap
from typing import Any

import yaml

from workerd.config.crontab import Crontab, Entry, find_user
from workerd.core.errors import printable
from workerd.core.schedules import check_timezone

_HEADER = """\
# Imported from {source}.
# on_crash, timeout, missed and overlap are set to what cron does; delete them for workerd's
# defaults. Unlike cron's, jobs wait for a free worker: see pool.size.
"""
_FEED_STDIN = 'printf %s "$2" | "$0" -c "$1"'
_BACKGROUND = re.compile(r"(?<![&<>|\\])&(?:\s|$)")
_GUARD = re.compile(r"\W*(?:(?:if|elif)\s+)?(?:\[|(?:test|cd|command|sleep|source|export)\s)")
_NO_PROGRAM = re.compile(r"\$\(.*\)|'[^']*'|\bflock\s+(?:-\S+\s+)*\S+")
_WRAPPER = re.compile(
    r"if|then|else|fi|exec|env|nice|ionice|true|timeout|(ba)?sh|perl|php|python.*"
)


class Translation:
    def __init__(self, crontab: Crontab, source: str) -> None:
        self.notes: list[str] = []
        self.left_out = 0
        self._source = source
        self._said: set[str] = set()
        self._names: dict[str, int] = {}
        self._tasks: list[str] = []
        self._schedules: list[str] = []
        self._owner = pwd.getpwuid(os.getuid())
        for entry in crontab.entries:
            self._add(entry)
        self._tasks += map(_comment, crontab.last_comments)

    def catalog(self) -> str:
        text = _HEADER.format(source=printable(self._source))
        for key, lines in (("tasks", self._tasks), ("schedules", self._schedules)):
            text += f"\n{key}:{'' if self._schedules else ' {}'}\n"
            text += textwrap.indent("".join(lines), "  ")
        return text

    def _add(self, entry: Entry) -> None:
        self._tasks += map(_comment, entry.comments)
        if not entry.problem and (zone_problem := check_timezone(entry.env.get("CRON_TZ", ""))):
            entry.problem = f"CRON_TZ: {zone_problem}"
        if entry.problem:
            self.left_out += 1
            self._note(entry, f"left out: {entry.problem}", once=False)
            self._tasks.append(_comment(f"# {entry.text}"))
            return
        self._note_differences(entry)
        name = self._name(entry)
        self._tasks.append(_yaml({name: self._task(entry)}))
        self._schedules.append(_yaml({name: _schedule(entry, name)}))

    def _task(self, entry: Entry) -> dict[str, Any]:
        user = entry.user or self._owner.pw_name
        account = find_user(user)
        if not account:
            self._note(entry, f'there is no user "{user}" here; create it, then set HOME and cwd')
        env = {
            "SHELL": "/bin/sh",
            "PATH": "/usr/bin:/bin",
            "HOME": account.pw_dir if account else "/",
        }
        env |= entry.env | {"LOGNAME": user}
        shell = shutil.which(env["SHELL"]) if "/" not in env["SHELL"] else None
        line = entry.command
        if _BACKGROUND.search(line):  # so that the next tick does not overlap what it started
            line = f"trap wait EXIT; {line}"
            self._note(entry, "a job lasts until what its & started has ended", once=False)
        command = [shell or env["SHELL"], "-c", line]
        if entry.stdin:
            command = ["/bin/sh", "-c", _FEED_STDIN, command[0], line, entry.stdin]
        if entry.user == "root":
            self._note(entry, "root's lines run as the daemon's user; most need that to be root")
        elif entry.user and (user != self._owner.pw_name or self._owner.pw_uid == 0):
            self._note(entry, f'runuser switches to "{user}", so the daemon must run as root')
            runuser = shutil.which("runuser", path="/usr/sbin:/sbin:/usr/bin") or "runuser"
            command = [runuser, "--preserve-environment", "-u", user, "--", *command]
        elif not entry.user:
            self._note(entry, f'jobs run as the daemon\'s user; HOME is set for "{user}"')
        return {
            "command": [part.replace("{", "{{").replace("}", "}}") for part in command],
            "env": env,
            "cwd": env["HOME"] if os.path.isdir(env["HOME"]) else "/",
            "result": "none",
            "on_crash": "fail",
            "timeout": "365d",
        }

    def _note_differences(self, entry: Entry) -> None:
        if entry.env.get("MAILTO"):
            self._note(
                entry,
                f"MAILTO={entry.env['MAILTO']} does not carry over: no mail is sent; "
                "`workerd logs` shows output, and a task's on_failure can send word",
            )
        if "TZ" in entry.env and "CRON_TZ" not in entry.env:
            self._note(entry, "TZ reaches commands only, as in cron; for ticks, set timezone")

    def _note(self, entry: Entry, message: str, once: bool = True) -> None:
        if not (once and message in self._said):
            self._said.add(message)
            self.notes.append(printable(f"{self._source}:{entry.line}: {message}"))
            self._tasks.append(_comment(f"# NOTE, line {entry.line}: {message}"))

    def _name(self, entry: Entry) -> str:
        name = _program(entry.command) or f"line{entry.line}"
        while name in self._names:
            self._names[name] += 1
            name = f"{name}-{self._names[name]}"
        self._names[name] = 1
        return name


def _schedule(entry: Entry, task: str) -> dict[str, Any]:
    schedule = {"task": task, "cron": entry.timing, "missed": "skip", "overlap": "allow"}
    if zone := entry.env.get("CRON_TZ"):
        schedule["timezone"] = zone
    if (minutes := entry.env.get("RANDOM_DELAY", "")).isdecimal():
        schedule["jitter"] = f"{minutes}m"
    return schedule


def _program(command: str) -> str:
    """The name of the program that a shell line is about, past its guards and wrappers."""
    for part in re.split(r"&&|[;|]", _NO_PROGRAM.sub("", command)):
        if _GUARD.match(part):
            continue
        for word in part.split():
            name = re.sub(r"\.\w+$", "", word.strip("\"'&").rpartition("/")[2]).lower()
            if word[0] in "<>":
                break
            if "=" in word or word[0] == "-" or _WRAPPER.fullmatch(name):
                continue
            if re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
                return name
    return ""


def _comment(text: str) -> str:
    return printable(text, keep="\t") + "\n"


def _yaml(value: dict[str, Any]) -> str:
    return yaml.dump(
        value,
        Dumper=_Dumper,
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
        width=1 << 30,
    )


class _Dumper(yaml.SafeDumper):
    """Keeps each value on one line, so that the text can be indented."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        plain = value.isprintable() and "'" not in value
        return super().represent_scalar(tag, value, style if plain else '"')
