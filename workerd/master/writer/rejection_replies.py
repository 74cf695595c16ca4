"""Replies to rejected jobs. Those are not stored, so the bookmarks hold what is still owed."""

import contextlib

from workerd.core.record import record_of_rejection
from workerd.spool.bookmarks import Answer
from workerd.spool.replies import ReplyFolder

_MOST_OWED = 10_000


class RejectionReplies:
    def __init__(self, owed: list[Answer]) -> None:
        self.owed = owed

    @property
    def are_too_many(self) -> bool:
        return len(self.owed) > _MOST_OWED

    def drop(self, ids: list[str]) -> None:
        """Jobs have been stored under these ids, and the replies are now theirs."""
        if self.owed and ids:
            taken = set(ids)
            self.owed = [
                each
                for each in self.owed
                if each.rejection.id_taken or each.rejection.id not in taken
            ]

    def write(self, folder: ReplyFolder) -> None:
        """Only after their commit. After an error, the rest are still owed."""
        written = 0
        try:
            for answer in self.owed:
                record = record_of_rejection(answer.rejection, answer.source, answer.at)
                with contextlib.suppress(IsADirectoryError):
                    if answer.rejection.id_taken:
                        folder.write_conflict(record, answer.reader)
                    else:
                        folder.write_record(record, answer.reader)
                written += 1
        finally:
            del self.owed[:written]
