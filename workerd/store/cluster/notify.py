"""How a commit wakes other hosts. It is only a hint: each host also polls for it.

A notification is its sender's host id, then topics. A transaction that changed nothing sends none,
so idle hosts never wake each other.
"""

from workerd.store.jobs.transaction import Transaction

WORK = "work"  # the ready queue has jobs, and something has changed
ENDS = "ends"  # jobs have ended
CANCELS = "cancels"
SCHEDULES = "schedules"  # one has been put or deleted at run time
INBOX = "inbox"  # sent by `workerd.enqueue`
# The id of a host that is owed a reply is a topic too.

LISTEN = "LISTEN workerd"
POLL = "SELECT last_value, EXISTS (SELECT FROM workerd.inbox) FROM workerd.news"
_ANNOUNCE = """
    SELECT nextval('news'), CASE WHEN topics <> '' THEN pg_notify('workerd', ? || topics) END
    FROM (
        SELECT ? || CASE WHEN min(queue) IS NULL THEN '' ELSE ' work' END FROM line WHERE lane >= ''
    ) AS told (topics)
"""
_MOST_HOSTS = 400  # a notification has 8,000 bytes


def announce(tx: Transaction) -> None:
    tx.flush()
    topics = list(tx.owed - {tx.host_id})[:_MOST_HOSTS]
    if tx.finished:
        topics.append(ENDS)
    if tx.cancels:
        topics.append(CANCELS)
    if tx.schedules_changed:
        topics.append(SCHEDULES)
    if topics or tx.work_changed:
        tx.db.run(_ANNOUNCE, tx.host_id or "command", "".join(f" {topic}" for topic in topics))
