"""Drop jobs in the spool, and read what the daemon writes to `replies/`."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from _thread import allocate_lock, start_new_thread

from workerd.api.client.errors import Unreachable
from workerd.api.client.route import Route, queued_record
from workerd.linux import IS_LINUX, acls
from workerd.linux.files import publish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from workerd.api.client.batch import Batch
    from workerd.api.client.route import Record

_POLL_FOR = 0.02  # most replies come sooner than a watch pays off
_LOOK_AGAIN = 0.5  # NFS sends no events
# A user has 128 inotify instances, and the daemon needs one. So a process takes one at most.
_watching = allocate_lock()


class Spool(Route):
    needs_reply = True

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._incoming = f"{folder}/incoming"
        self._replies = f"{folder}/replies"

    def check(self) -> None:
        try:
            os.stat(self._incoming)
            if not os.access(self._incoming, os.W_OK | os.X_OK, effective_ids=True):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            raise self._unreachable("jobs cannot be dropped in", error) from error

    def send(self, batch: Batch) -> Route:
        may_clash = not batch.replying.isdisjoint(batch.chosen)
        follower = _ReusedIds(self.folder, batch) if may_clash else self
        draft, path = f"{self._incoming}/.{batch.name}", self.file_of(batch)
        receipt = f"{self.folder}/receipts/{batch.ids[0]}.json" if batch.receipt else ""
        try:
            folder = os.open(self._incoming, os.O_RDONLY | os.O_DIRECTORY)
            try:
                data = batch.data()
                if receipt:
                    copy = f"{self.folder}/receipts/.{batch.name}"
                    publish(copy, receipt, data, sync=False, mode=0o600)
                publish(draft, path, data, sync=True)
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            if receipt:
                with contextlib.suppress(OSError):
                    os.unlink(receipt)
            raise self._unreachable("jobs cannot be dropped in", error) from error
        return follower

    def file_of(self, batch: Batch) -> str:
        return f"{self._incoming}/{batch.name}.jsonl"

    def ended(self, id: str) -> Record | None:
        return self._read(f"{self._replies}/{id}.json")

    def record(self, id: str) -> Record | None:
        # In this order, since the daemon writes the reply before it removes the other two.
        receipt = self._receipt(id)
        state = self._read(f"{self._replies}/{id}.state")
        if ended := self.ended(id):
            return ended
        if state:
            progress = self._read(f"{self._replies}/{id}.progress")
            return state | {"progress": progress or state["progress"]}
        return receipt

    def _receipt(self, id: str) -> Record | None:
        path = f"{self.folder}/receipts/{id}.json"
        job = self._read(path)
        if job is None:
            return None
        try:
            return queued_record(job, os.stat(path).st_mtime)
        except FileNotFoundError:  # the job has just ended
            return None

    def wait(self, id: str, deadline: float) -> Record | None:
        if not IS_LINUX:
            return super().wait(id, deadline)
        record = super().wait(id, min(deadline, time.monotonic() + _POLL_FOR))
        if not record and time.monotonic() < deadline and _watching.acquire(blocking=False):
            try:
                with contextlib.suppress(OSError):  # no instance is left
                    return self._watch(id, deadline)
            finally:
                _watching.release()
        return record or super().wait(id, deadline)

    def _watch(self, id: str, deadline: float) -> Record | None:
        import select

        from workerd.linux import inotify

        watch, poll = inotify.Watch(), select.poll()
        try:
            watch.add(os.fsencode(self._replies), inotify.MOVED_TO)
            poll.register(watch.descriptor, select.POLLIN)
            while not (record := self.ended(id)) and (left := deadline - time.monotonic()) > 0:
                if poll.poll(min(left, _LOOK_AGAIN) * 1000):
                    watch.events()
            return record
        finally:
            start_new_thread(watch.close, ())  # the kernel takes milliseconds over it

    def _read(self, path: str) -> Record | None:
        try:
            try:
                with open(path, "rb") as file:
                    data = file.read()
            except FileNotFoundError:
                os.stat(self._replies)  # raises if the whole folder is missing
                return None
            except PermissionError:
                os.stat(f"{self._replies}/.")  # raises if the whole folder is closed
                self._on_unreadable_file(path)
                return None
        except OSError as error:
            raise self._unreachable("replies cannot be read from", error) from error
        try:
            return json.loads(data)  # type: ignore[no-any-return]
        except ValueError:  # cut short by a power cut; the daemon writes it again
            return None

    def _on_unreadable_file(self, path: str) -> None:
        """Another user's receipt is passed over: the job's reply may yet be shared."""
        if os.path.dirname(path) == self._replies:
            raise Unreachable(
                f"{path} is closed to this user (uid {os.geteuid()}): a reply is for the user who "
                "dropped the job, and takes a spool with ACLs; `share_replies: true` in the "
                "catalog opens replies to all submitters"
            )

    def _unreachable(self, what: str, error: OSError) -> Unreachable:
        fix = ""
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            fix = "; give the catalog's `spool`, and start workerd once to make its folders"
        elif isinstance(error, PermissionError):
            fix = (
                f"; add this user (uid {os.geteuid()}) to the group that the catalog names in "
                "`submitters`, then restart this process"
            )
        return Unreachable(f"{what} the spool {self.folder}: {error.strerror}{fix}")


class _ReusedIds(Spool):
    """Follows jobs whose ids the caller chose, so that a reply may be another job's."""

    def __init__(self, folder: str, batch: Batch) -> None:
        super().__init__(folder)
        self._name = batch.name
        self._lines = batch.chosen
        self._versions_before = {
            id: version for id in batch.chosen if (version := self._reply_version(id))
        }

    def _on_unreadable_file(self, path: str) -> None:
        """It speaks of another user's job, unless the daemon can open a reply to nobody."""
        if acls.has_default(self._replies) is None and os.stat(self._replies).st_uid != 0:
            super()._on_unreadable_file(path)

    def _reply_version(self, id: str) -> tuple[int, int] | None:
        try:
            status = os.stat(f"{self._replies}/{id}.json")
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def ended(self, id: str) -> Record | None:
        if id not in self._lines:
            return super().ended(id)
        conflict = self._read(f"{self._replies}/{id}.conflict")
        if conflict and conflict["source"].startswith(self._name):
            return conflict
        # The daemon writes the reply afresh when the same job is sent again.
        fresh = self._reply_version(id) != self._versions_before.get(id)
        record = super().ended(id)
        if not record or record["source"].startswith(self._name):
            return record
        is_rejection = record["queue"] is None
        if not fresh or is_rejection:
            return None
        sent, revision = json.loads(self._lines[id]), record.get("revision") or ""
        if revision > self._name:  # a later job has taken its place
            return record
        if sent.get("replace"):
            return record if revision == sent["revision"] else None
        return record if _task_and_args(record) == _task_and_args(sent) else None


def _task_and_args(job: dict[str, Any]) -> tuple[str, Any]:
    args = job.get("args")
    return job["task"].strip().lower(), None if args in ([], {}) else args
