"""List what is wrong and the messages that wait, or send a test message.

With --test, the exit status is 1 unless every destination took the message.
"""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing

from workerd.account import become_user
from workerd.cli import output
from workerd.cli.daemon_state import status_of, warn_if_down
from workerd.cli.locate import catalog_of, running_catalog_of
from workerd.core.alert_text import headline
from workerd.core.alerts import Alert, Kind, Message
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, UsageError
from workerd.core.record import rfc3339
from workerd.notify import deliver
from workerd.store.alerts import outbox, table
from workerd.store.queries.reader import Reader

_MOST_LISTED = 100


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--test", action="store_true", help="send a message now; it needs no daemon"
    )
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    try:
        catalog = catalog_of(args)
    except CatalogError:
        if args.test:
            raise
        return _list(running_catalog_of(args), args.json)  # that takes only the store
    if not catalog.notify:
        raise UsageError(
            f"{catalog.file} has no `notify:`; add notify: {{mail: [you@example.org]}}"
        )
    return _test(catalog, args.json) if args.test else _list(catalog, args.json)


def _test(catalog: Catalog, as_json: bool) -> int:
    assert catalog.notify
    become_user(catalog, make_folders=False)  # so that it fails if the daemon's would
    subject = f"workerd on {catalog.host}: a test"
    body = f"This is where messages about these will arrive: {', '.join(catalog.notify.events)}."
    tries = list(deliver(catalog.notify, Message(subject, body, time.time(), is_good=True)))
    sent = [destination.name for destination, problem in tries if destination and not problem]
    problems = [problem for _, problem in tries if problem]
    if as_json:
        output.print_json({"sent": sent, "problems": problems})
    else:
        for name in sent:
            print(f"sent: {name}")
        for problem in problems:
            print(problem, file=sys.stderr)
    return 1 if problems else 0


def _list(catalog: Catalog, as_json: bool) -> int:
    with closing(Reader(catalog)) as reader, reader.db.reading():
        alerts = sorted(table.open_alerts(reader.db), key=lambda alert: alert.first_at)
        messages = outbox.oldest(reader.db, _MOST_LISTED)
    wrong = [
        {"event": each.kind.event, "since": rfc3339(each.first_at), "what": headline(each)}
        for each in alerts
    ]
    wrong += _unstored_alerts(catalog, alerts)
    waiting = [
        {"since": rfc3339(each.at), "subject": each.subject, "error": each.problem or None}
        for each in messages
    ]
    if as_json:
        output.print_json({"alerts": wrong, "messages": waiting})
        return 0
    if wrong:
        rows = [(output.local_time(each["since"]), each["what"]) for each in wrong]
        output.show(output.table(["SINCE", "ALERT"], rows))
    if waiting:
        lines = [(output.local_time(m["since"]), m["subject"], m["error"]) for m in waiting]
        output.show(output.table(["SINCE", "WAITING MESSAGE", "ERROR"], lines))
    if not wrong and not waiting:
        print("no alert is open, and no message waits")
    warn_if_down(catalog)
    return 0


def _unstored_alerts(catalog: Catalog, stored: list[Alert]) -> list[dict[str, str | None]]:
    """A store that cannot be written does not have the alert about that."""
    if "store" not in status_of(catalog).get("problems", {}):
        return []
    alert = Alert(Kind.UNHEALTHY, "store", catalog.host)
    if any(each.key == alert.key for each in stored):
        return []
    return [{"event": alert.kind.event, "since": None, "what": headline(alert)}]
