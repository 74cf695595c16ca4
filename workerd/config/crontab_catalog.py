"""Writes the catalog that does what a crontab does, and names what it cannot do."""

import os
import re
import shutil
import textwrap
from typing import Any

import yaml
from msgspec import Struct

from workerd.config import crontab_shell as shell
from workerd.config.crontab import Crontab, Entry, find_user
from workerd.config.crontab_pools import OVERLAPS, Pools, split_variables, working_folder
from workerd.config.find import ALLOW_USERS_DROP_IN
from workerd.core.catalog import Catalog, Notify, mail_address
from workerd.core.errors import printable
from workerd.core.schedules import check_timezone

_DAEMONS_USER = "workerd"
_FEED_STDIN = 'printf %s "$0" | "$@"'
_ONE_TENANT_EACH = "# Each line is a tenant, so one whose jobs pile up delays no other.\n"
_AS_IN_CRON = """\
# As in cron, a job is never run twice, and has all the time that it wants.
x-cron: &cron
  queue: {queue}
  submit: false
  result: none
  retries: 0
  on_crash: fail
  timeout: 365d
"""
_OLD_VARIABLE = re.compile(r"#\s*(?:export\s+)?\w+\s*=")


class Target(Struct, kw_only=True):
    """Where the imported catalog is going."""

    name: str  # of its queue, and the start of its pools' names
    owner: str  # whose lines they are, unless they name a user
    env_folder: str
    including: Catalog | None = None  # None if it is to stand alone


class Translation:
    def __init__(self, crontab: Crontab, source: str, target: Target) -> None:
        self.notes: list[str] = []
        self.left_out = 0
        self._source = source
        self._target = target
        self._said: set[str] = set()
        self._tasks: list[str] = []
        self._schedules: list[str] = []
        self._notify: dict[str, Any] = {}
        catalog = target.including or Catalog()
        self._notify_so_far = catalog.notify or Notify()
        # Those of an earlier import of this crontab are about to be replaced.
        self._names = {*catalog.tasks, *catalog.schedules}
        self._names -= {name for name, task in catalog.tasks.items() if task.queue == target.name}
        users = {entry.user or target.owner for entry in crontab.entries if not entry.problem}
        uids = {account.pw_uid for account in map(find_user, users) if account}
        self._switches_users = bool(catalog.user or uids - {os.geteuid()})
        self._pools = Pools(target.name, target.env_folder, self._switches_users)
        for entry in crontab.entries:
            self._add(entry)
        self._tasks += map(_copied, crontab.last_comments)
        self._note_what_is_left_to_do()

    def catalog(self) -> str:
        parts = [_comment(f"# Imported from {self._source}.")]
        if self._switches_users and not self._target.including:
            parts.append(f"user: {_DAEMONS_USER}\n")
        if self._notify:
            parts.append(_yaml({"notify": self._notify}))
        if self._schedules:
            queue = {self._target.name: {"per_tenant": {"slots": OVERLAPS}}}
            parts.append(_yaml({"pools": self._pools.by_name}))
            parts.append(_ONE_TENANT_EACH + _yaml({"queues": queue}))
            parts.append(_AS_IN_CRON.format(queue=self._target.name))
        empty = "" if self._schedules else " {}"
        for key, lines in (("tasks", self._tasks), ("schedules", self._schedules)):
            parts.append(f"{key}:{empty}\n{textwrap.indent(''.join(lines), '  ')}")
        return "\n".join(parts)

    def _add(self, entry: Entry) -> None:
        self._tasks += map(_copied, entry.comments)
        user = entry.user or self._target.owner
        account = find_user(user)
        if entry.problem:
            self._leave_out(entry, entry.problem)
        elif zone_problem := check_timezone(entry.env.get("CRON_TZ", "")):
            self._leave_out(entry, f"CRON_TZ: {zone_problem}")
        elif not account:
            self._leave_out(entry, f'there is no user "{user}" here; create it, and import again')
        else:
            secrets, line = shell.take_secrets(entry.command)
            public, private = split_variables(account, entry.env | secrets)
            if entry.timing.lower() == "@reboot" and shell.starts_a_service(line):
                self._leave_service_out(entry, line, public, private)
            else:
                self._add_task(entry, line, public, private)

    def _add_task(
        self, entry: Entry, line: str, public: dict[str, str], private: dict[str, str]
    ) -> None:
        self._note_differences(entry, line)
        name = self._name(shell.program_of(line) or f"line{entry.line}")
        start = self._start_of_shell(entry, _shell_of(public), line)
        command = [*start, "-c", shell.with_quiet_guards(line)]
        if entry.stdin:
            command = ["/bin/sh", "-c", _FEED_STDIN, entry.stdin, *command]
        task = {
            "command": [part.replace("{", "{{").replace("}", "}}") for part in command],
            **self._pools.add_line(public, private),
            **self._mail(entry),
        }
        self._tasks.append(_yaml({name: task}).replace("\n", "\n  <<: *cron\n", 1))
        self._schedules.append(_yaml({name: _schedule(entry, name)}))

    def _start_of_shell(self, entry: Entry, program: str, line: str) -> list[str]:
        if shell.has_pipeline(line):
            if start := shell.with_pipefail(program, line):
                return start
            self._note(entry, "only the last command of this pipeline can fail the job", once=False)
        return [program]

    def _mail(self, entry: Entry) -> dict[str, Any]:
        """The first MAILTO goes to `notify`. Returns the keys of a task that has another."""
        if "MAILTO" not in entry.env:
            return {}
        if not entry.env["MAILTO"]:
            self._note(entry, "MAILTO is empty, so nobody is told of failures: see `notify: false`")
            return {"notify": False}
        recipients = self._addresses(entry, "MAILTO")
        if not recipients:
            return {}
        if not self._notify_so_far.mail:
            self._notify_so_far.mail = recipients
        if not self._notify_so_far.sender and (senders := self._addresses(entry, "MAILFROM")):
            self._notify.setdefault("sender", senders[0])
        if recipients != self._notify_so_far.mail:
            return {"mail": recipients}
        self._notify["mail"] = recipients
        return {}

    def _addresses(self, entry: Entry, variable: str) -> list[str]:
        addresses = []
        for word in entry.env.get(variable, "").replace(",", " ").split():
            try:
                addresses.append(mail_address(word))
            except ValueError:
                self._note(entry, f"{variable}: {word} is no plain address, and is left out")
        return addresses

    def _leave_out(self, entry: Entry, reason: str) -> None:
        """Its text is not copied, since it may be a variable with a secret."""
        self.left_out += 1
        self._note(entry, f"left out: {reason}", once=False)

    def _leave_service_out(
        self, entry: Entry, line: str, public: dict[str, str], private: dict[str, str]
    ) -> None:
        user = public["LOGNAME"]
        name = f"{self._target.name}-{shell.program_of(line) or entry.line}"
        unit = [
            "[Unit]",
            "After=network.target",
            "[Service]",
            f"User={user}",
            f"WorkingDirectory={working_folder(public)}",
            *(f"Environment={shell.unit_word(f'{key}={text}')}" for key, text in public.items()),
            *(f"EnvironmentFile={file}" for file in self._pools.env_files(user, private)),
            *shell.service_settings(_shell_of(public), line),
            "Restart=on-failure",
            "RestartSec=5s",  # or systemd gives up within a second, as while a database starts
            "[Install]",
            "WantedBy=multi-user.target",
        ]
        self._leave_out(
            entry,
            f"it starts a service, which would end with workerd. Write this to "
            f"/etc/systemd/system/{name}.service, then run: systemctl enable --now {name}",
        )
        self.notes += [printable(f"    {each}") for each in unit]
        self._tasks += [_comment(f"#   {each}") for each in unit]

    def _note_differences(self, entry: Entry, line: str) -> None:
        for note in entry.notes:
            self._note(entry, note)
        if "TZ" in entry.env and "CRON_TZ" not in entry.env:
            self._note(entry, "TZ reaches commands only, as in cron; for ticks, set timezone")
        if entry.timing.lower() == "@reboot":
            self._note(entry, "if this runs until the host stops, give it a systemd unit instead")
        if re.search(r"\bflock\s+(-\w*n\b|--nonblock)", line) and " -E" not in line:
            advice = "write `overlap: skip` in its schedule, or add -E 0"
            self._note(entry, f"flock -n fails while the last run holds the lock; {advice}")
        if shell.seems_to_hold_a_secret(line):
            advice = "set it as a variable above the line, and import again"
            self._note(entry, f"the command seems to hold a secret, which all can read; {advice}")

    def _note_what_is_left_to_do(self) -> None:
        target, so_far = self._target, self._notify_so_far
        self.notes += [f"{problem}; cron reads that file" for problem in self._pools.problems]
        self.notes += [f"{file} has the crontab's variables" for file in self._pools.written]
        if not self._schedules:
            return
        if not (so_far.mail or so_far.urls_file):
            self.notes.append("nobody is told of failures until the catalog has `notify`")
        elif so_far.mail and not os.access(so_far.sendmail, os.X_OK):
            self.notes.append(f"mail needs {so_far.sendmail}; install a mail server")
        if not self._switches_users:
            return
        if not target.including:
            lack = "" if find_user(_DAEMONS_USER) else f"; useradd --system {_DAEMONS_USER}"
            self.notes.append(f"pools have users of their own, so start the daemon as root{lack}")
        elif not target.including.user:
            self.notes.append(
                f"pools have users of their own, so {target.including.file} needs `user:`"
            )
        elif not os.path.exists(ALLOW_USERS_DROP_IN):
            self.notes.append("pools have users of their own, which needs: workerd allow-users")

    def _note(self, entry: Entry, message: str, once: bool = True) -> None:
        if not (once and message in self._said):
            self._said.add(message)
            self.notes.append(printable(f"{self._source}:{entry.line}: {message}"))
            self._tasks.append(_comment(f"# NOTE, line {entry.line}: {message}"))

    def _name(self, stem: str) -> str:
        name, number = stem, 1
        while name in self._names:
            number += 1
            name = f"{stem}-{number}"
        self._names.add(name)
        return name


def _shell_of(env: dict[str, str]) -> str:
    return env["SHELL"] if "/" in env["SHELL"] else shutil.which(env["SHELL"]) or env["SHELL"]


def _schedule(entry: Entry, task: str) -> dict[str, Any]:
    schedule = {"task": task, "tenant": task, "cron": entry.timing}
    schedule |= {"missed": "skip", "overlap": "allow"}
    if zone := entry.env.get("CRON_TZ"):
        schedule["timezone"] = zone
    if (minutes := entry.env.get("RANDOM_DELAY", "")).isdecimal():
        schedule["jitter"] = f"{minutes}m"
    return schedule


def _copied(comment: str) -> str:
    is_private = _OLD_VARIABLE.match(comment) or shell.seems_to_hold_a_secret(comment)
    return "" if is_private else _comment(comment)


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

    def ignore_aliases(self, data: Any) -> bool:
        return True
