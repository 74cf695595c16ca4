"""Mail, through the host's sendmail."""

import os
import pwd
import subprocess
from email.message import EmailMessage
from email.policy import default
from email.utils import formatdate

from workerd.core.alerts import Message
from workerd.core.catalog import Notify
from workerd.core.errors import WorkerdError
from workerd.linux import libc, processes

_TIMEOUT = 45
_UNFOLDED = default.clone(max_line_length=998)  # so that a mailbox can be read and searched raw


class Mail:
    def __init__(self, settings: Notify, recipients: list[str]) -> None:
        self.key = "mail"
        self.name = f"mail to {', '.join(recipients)}"
        self._settings = settings
        self._recipients = recipients

    def missing_program(self) -> str:
        if os.access(self._settings.sendmail, os.X_OK):
            return ""
        return (
            f"there is no program {self._settings.sendmail}; install a mail server, such as "
            "postfix, exim or msmtp, or put a mailto:// URL in notify.urls_file"
        )

    def send(self, message: Message) -> None:
        sender = self._settings.sender
        command = [self._settings.sendmail, "-i", "-t", *(["-f", sender] if sender else [])]
        # Not a pipe, which the process that sendmail leaves to deliver the mail could hold open.
        with open(libc.memory_file("sendmail"), "rb") as output:
            try:
                code = subprocess.run(
                    command,
                    input=self._text(message),
                    stdout=output,
                    stderr=output,
                    timeout=_TIMEOUT,
                ).returncode
            except OSError as error:
                raise WorkerdError(
                    self.missing_program() or f"{command[0]}: {error.strerror}"
                ) from None
            except subprocess.TimeoutExpired:
                raise WorkerdError(f"{command[0]} did not end within {_TIMEOUT}s") from None
            if code:
                output.seek(0)
                words = output.read(1000).decode(errors="replace").strip()
                raise WorkerdError(f"{command[0]} {processes.describe_exit(code)}: {words}")

    def _text(self, message: Message) -> bytes:
        mail = EmailMessage(_UNFOLDED)
        mail["From"] = f"workerd <{self._settings.sender or _user_name()}>"
        mail["To"] = ", ".join(self._recipients)
        mail["Subject"] = message.subject
        mail["Date"] = formatdate(message.at, localtime=True)
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(message.body)
        return mail.as_bytes()


def _user_name() -> str:
    """The mail server adds its domain."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container's arbitrary uid
        return "workerd"
