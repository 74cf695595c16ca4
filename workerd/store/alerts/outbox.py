"""The messages table. A message stays until every destination has it, and one is sent at a time."""

import math
from typing import NamedTuple

import msgspec

from workerd.core.alerts import Message
from workerd.core.events import ERROR, Event
from workerd.store.db.database import Database
from workerd.store.jobs.transaction import Transaction

TRIED_FOR = 3 * 86400
_HELD_FOR = 75  # longer than a sender lives
_COLUMNS = ("turn", "topic", "due_at", "held_until", "message")
_HURRY = "UPDATE messages SET due_at = ? WHERE topic = ?"
# The latest first, so that a destination which is down delays no news for the others.
_NEXT = "SELECT turn, message FROM messages WHERE due_at <= ? ORDER BY due_at DESC, turn LIMIT 1"
_TIMES = "SELECT min(due_at), max(held_until) FROM messages"
_HOLD = "UPDATE messages SET held_until = ? WHERE turn = ?"
_PUT_OFF = "UPDATE messages SET held_until = 0, due_at = ?, message = ? WHERE turn = ?"
_REMOVE = "DELETE FROM messages WHERE turn = ?"
_OLDEST = "SELECT message FROM messages ORDER BY turn LIMIT ?"
_decode = msgspec.json.Decoder(Message).decode


class Stored(NamedTuple):
    turn: int
    message: Message


def add(tx: Transaction, topic: str, message: Message) -> None:
    """Earlier ones on its topic are tried first, so that bad news does not follow the good."""
    tx.db.run(_HURRY, tx.now, topic)
    tx.db.insert("messages", _COLUMNS, [(tx.numbers(1), topic, tx.now, 0.0, _text(message))])


def next_due_at(db: Database) -> float:
    [(due_at, held_until)] = db.rows(_TIMES)
    if due_at is None:
        return math.inf
    return float(max(due_at, held_until) if db.shared else due_at)


def take(tx: Transaction) -> Stored:
    """One must be due. Other hosts leave the outbox alone until `finish`, or this host's death."""
    [(turn, text)] = tx.db.rows(_NEXT, tx.now)
    tx.db.run(_HOLD, tx.now + _HELD_FOR, turn)
    return Stored(turn, _decode(text))


def finish(tx: Transaction, tried: Stored) -> None:
    turn, message = tried
    if message.problem and tx.now < message.at + TRIED_FOR:
        tx.db.run(_PUT_OFF, tx.now + message.pause, _text(message), turn)
        return
    tx.db.run(_REMOVE, turn)
    if message.problem:
        tx.events.append(Event(ERROR, "message given up", {"subject": message.subject}))


def oldest(db: Database, count: int) -> list[Message]:
    return [_decode(text) for (text,) in db.rows(_OLDEST, count)]


def _text(message: Message) -> str:
    return msgspec.json.encode(message).decode()
