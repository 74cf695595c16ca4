"""List what is wrong and the messages that wait, or send a test message.

With --test, the exit status is 1 unless every destination took the message.
"""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing

from workerd.account import become_user
from workerd.cli import output
from workerd.cli.locate import catalog_of
from workerd.core.alert_text import headline
from workerd.core.alerts import Message
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError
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
    catalog = catalog_of(args)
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
        alerts = table.open_alerts(reader.db)
        messages = outbox.oldest(reader.db, _MOST_LISTED)
    wrong = [
        {"event": each.kind.event, "since": rfc3339(each.first_at), "what": headline(each)}
        for each in alerts
    ]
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
        print("nothing is wrong, and no message waits")
    return 0
