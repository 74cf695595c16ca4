"""Send a message to where `notify:` says. The master leaves this to a process: see `sender.py`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Protocol

from workerd.core.alerts import Message
from workerd.core.catalog import Catalog, Notify
from workerd.core.errors import WorkerdError, printable
from workerd.notify.mail import Mail
from workerd.notify.urls import read_urls


class Destination(Protocol):
    key: str  # by which a message remembers that it has arrived
    name: str  # for people, and with no secret

    def send(self, message: Message) -> None:
        """Raises WorkerdError unless it has taken the message."""


def deliver(settings: Notify, message: Message) -> Iterator[tuple[Destination | None, str]]:
    """Try all that lack it, side by side. Gives each with what went wrong, as it is known."""
    destinations: list[Destination] = []
    if recipients := list(message.mail) or settings.mail:
        destinations.append(Mail(settings, recipients))
    if settings.urls_file:
        urls, problems = read_urls(settings.urls_file)
        destinations += urls
        yield from ((None, problem) for problem in problems)
    unsent = [each for each in destinations if each.key not in message.delivered]
    with ThreadPoolExecutor(len(unsent) + 1) as threads:
        tries = {threads.submit(_try, each, message): each for each in unsent}
        for done in as_completed(tries):
            yield tries[done], done.result()


def _try(destination: Destination, message: Message) -> str:
    try:
        destination.send(message)
    except WorkerdError as error:
        return printable(f"{destination.name}: {error}")[:500]
    return ""


def check_destinations(catalog: Catalog) -> list[str]:
    """What would keep every message from some destination."""
    settings = catalog.notify or Notify()
    sends_mail = settings.mail or any(task.mail for task in catalog.tasks.values())
    problems = read_urls(settings.urls_file)[1] if settings.urls_file else []
    if sends_mail and (problem := Mail(settings, []).missing_program()):
        problems.append(f"{settings.place}: notify: {problem}")
    return problems
