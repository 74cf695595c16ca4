"""Chat, SMTP and webhooks, through Apprise. No error quotes a URL, since it holds a secret."""

import hashlib
import re
from typing import TYPE_CHECKING

from workerd.core.alerts import Message
from workerd.core.errors import WorkerdError

if TYPE_CHECKING:
    from apprise import Apprise

# A job's id has an @ in its middle, and must stay fit to be copied.
# Slack's <!here> is understood by other services too, for which Apprise does not escape it.
_MENTION = re.compile(r"(?i)(?<!\w)@|@(?=everyone|here|channel|all|room)|<(?=!)")
_ZERO_WIDTH_SPACE = "\u200b"


class Url:
    def __init__(self, url: str, place: str, service: "Apprise") -> None:
        self.key = hashlib.sha256(url.encode()).hexdigest()[:8]
        self.name = f"{place} ({url.partition(':')[0]})"
        self._service = service

    def send(self, message: Message) -> None:
        result = self._service.notify(
            body=_MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", message.body),
            title=message.subject,
            notify_type="success" if message.is_good else "failure",
            body_format="text",  # which Apprise escapes for a service that reads markup
        )
        if not result:
            causes = dict.fromkeys(entry.message for entry in result.logs())
            raise WorkerdError(" ".join(causes) or "it did not take the message")


def read_urls(file: str) -> tuple[list[Url], list[str]]:
    """Those that can be used, and what is wrong with the rest."""
    try:
        import apprise
    except ImportError as error:
        advice = "install it with: pip install 'workerd[notify]'"
        return [], [f"{file}: notify.urls_file needs Apprise ({error}); {advice}"]
    try:
        with open(file, encoding="utf-8-sig") as stream:
            lines = [line.strip() for line in stream]
    except OSError as error:
        return [], [f"{file}: notify.urls_file cannot be read: {error.strerror}"]
    except UnicodeDecodeError:
        return [], [f"{file}: notify.urls_file is not UTF-8; save it as UTF-8"]
    urls: dict[str, Url] = {}
    problems = []
    for number, line in enumerate(lines, 1):
        if url := re.sub(r"(^|\s+)#.*", "", line):
            if plugin := apprise.Apprise.instantiate(url):
                # By default Apprise sends a message whole, and a chat refuses one that is too long.
                if plugin.overflow_mode == apprise.OverflowMode.UPSTREAM:
                    plugin.overflow_mode = apprise.OverflowMode.TRUNCATE
                urls[url] = Url(url, f"{file}:{number}", apprise.Apprise(plugin))
            else:
                problems.append(
                    f"{file}:{number}: Apprise cannot use this URL; a plain webhook is written "
                    "json://HOST/PATH, or jsons://HOST/PATH for HTTPS"
                )
    if not urls and not problems:
        problems.append(f"{file}: notify.urls_file holds no URL; write one a line")
    return list(urls.values()), problems
