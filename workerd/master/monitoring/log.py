"""The daemon's log. A thread writes it in batches, so no slow or full log holds up a job."""

import math
import os
import re
import select
import threading
import time

from msgspec.json import encode

from workerd.core.attempt import Outcome
from workerd.core.catalog import Log as Settings
from workerd.core.errors import WorkerdError, printable
from workerd.core.events import DEBUG, ERROR, INFO, WARNING

LONGEST_WORD = 2000
_NAMES = {DEBUG: "debug", INFO: "info", WARNING: "warning", ERROR: "error"}
_COLOURS = {DEBUG: "2", INFO: "32", WARNING: "33", ERROR: "31"}
_MOST_PENDING = 8 << 20
_STUCK_AFTER = 2.0
_BARE = re.compile(r"[\w.:@/+-]+")


class Log:
    def __init__(self, settings: Settings, default_file: str = "") -> None:
        self._failure = ""
        self._writing_since = math.inf
        self.dropped = 0
        self._default_file = default_file
        self._descriptor = 2
        self._pending: list[str] = []
        self._size = 0
        self._lock = threading.Lock()
        self._has_lines = threading.Event()
        self._written = threading.Event()
        self._written.set()
        self.configure(settings)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    @property
    def problem(self) -> str:
        """Why lines are being lost or held up, if they are."""
        if self._failure:
            return self._failure
        stuck = time.monotonic() - self._writing_since > _STUCK_AFTER
        return "nobody is reading the log" if stuck else ""

    def configure(self, settings: Settings) -> None:
        """Opens the file anew, which is also how rotation works."""
        self._settings = settings
        if file := settings.file or self._default_file:
            try:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
                opened = os.open(file, flags, 0o640)
            except OSError as error:
                raise WorkerdError(f"log.file: {file} cannot be opened: {error.strerror}") from None
            os.set_blocking(opened, True)
            if self._default_file:  # detached: what libraries print belongs in the log too
                os.dup2(opened, 1)
                os.dup2(opened, 2)
            if self._descriptor == 2:
                self._descriptor = os.dup(opened)
            os.dup2(opened, self._descriptor, inheritable=False)
            os.close(opened)
        elif self._descriptor != 2:
            os.dup2(2, self._descriptor, inheritable=False)
        self._level = next(level for level, name in _NAMES.items() if name == settings.level)
        status = os.fstat(self._descriptor)
        self._journal = os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
        self._colour = os.isatty(self._descriptor) and "NO_COLOR" not in os.environ

    def reopen(self, settings: Settings | None = None) -> None:
        try:
            self.configure(settings or self._settings)
        except WorkerdError as error:
            self.error(str(error))

    def _line(self, level: int, message: str, fields: dict[str, object]) -> str:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        priority = f"<{level}>" if self._journal else ""
        name = _NAMES[level]
        fields = {key: value for key, value in fields.items() if value is not None}
        if self._settings.format == "json":
            entry = {"time": stamp, "level": name, "message": message, **fields}
            safe = {k: printable(v, "\n") if isinstance(v, str) else v for k, v in entry.items()}
            return f"{priority}{encode(safe).decode()}\n"
        words = [printable(message), *(f"{key}={_word(value)}" for key, value in fields.items())]
        if self._colour:
            stamp = f"\x1b[2m{stamp}\x1b[0m"
            name = f"\x1b[{_COLOURS[level]}m{name}\x1b[0m"
        start = priority or f"{stamp} {name} "  # the journal adds the time and the level itself
        return f"{start}{' '.join(words)}\n"

    def event(self, level: int, message: str, fields: dict[str, object]) -> None:
        if level <= self._level:
            self._add(self._line(level, message, fields), 1)

    def info(self, message: str, **fields: object) -> None:
        self.event(INFO, message, fields)

    def warning(self, message: str, **fields: object) -> None:
        self.event(WARNING, message, fields)

    def error(self, message: str, **fields: object) -> None:
        self.event(ERROR, message, fields)

    def successes(self, outcomes: list[Outcome]) -> None:
        """The commonest line, in bulk. Ids and task names never need escaping."""
        if self._level < INFO:
            return
        start = self._line(INFO, "job succeeded", {})[:-1]
        if self._settings.format == "json":
            form = start[:-1] + ',"job":"%s","task":"%s","pid":%d,"duration":%.6f}\n'
        else:
            form = start + " job=%s task=%s pid=%d duration=%.6f\n"
        lines = [form % (o.ticket.id, o.ticket.task, o.pid, o.ended - o.started) for o in outcomes]
        self._add("".join(lines), len(lines))

    def job_output(self, fields: dict[str, object], lines: list[str]) -> None:
        """In bulk, and at any `log.level`: the catalog has asked for it."""
        start = self._line(INFO, "output", fields)[:-1]
        if self._settings.format == "json":
            texts = [
                f'{start[:-1]},"line":{encode(printable(each)).decode()}}}\n' for each in lines
            ]
        else:
            texts = [f"{start} line={_word(line)}\n" for line in lines]
        self._add("".join(texts), len(lines))

    def _add(self, text: str, lines: int) -> None:
        with self._lock:
            if self._size > _MOST_PENDING:
                self.dropped += lines
                self._failure = self._failure or "the log is not read as fast as it is written"
                return
            self._pending.append(text)
            self._size += len(text)
            self._written.clear()
        if not self._has_lines.is_set():
            self._has_lines.set()

    def _write(self) -> None:
        reported = 0
        line_end = ""
        while self._has_lines.wait():
            # Lets a batch form, and leaves the processor to the job in hand. Not time.sleep,
            # which libfaketime breaks when it fakes the wall clock alone.
            select.select((), (), (), 0.01)
            with self._lock:
                self._has_lines.clear()
                text = "".join(self._pending)
                self._pending = []
                self._size = 0
                dropped = self.dropped
            notice = ""
            if dropped > reported:
                notice = self._line(ERROR, "log lines were lost", {"lines": dropped - reported})
            try:
                self._put((line_end + text + notice).encode(errors="backslashreplace"))
                self._failure = ""
                reported = dropped
                line_end = ""
            except OSError as error:
                self._failure = f"the log cannot be written: {error.strerror}"
                line_end = "\n"  # the last line may be cut short
                with self._lock:
                    self.dropped += text.count("\n")
                self._written.set()
                time.sleep(1)
                self._has_lines.set()  # the notice shows when it works again
            with self._lock:
                if not self._pending:
                    self._written.set()

    def _put(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                self._writing_since = time.monotonic()
                try:
                    rest = rest[os.write(self._descriptor, rest[: 1 << 16]) :]
                except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                    poll = select.poll()
                    poll.register(self._descriptor, select.POLLOUT)
                    poll.poll()
        finally:
            self._writing_since = math.inf

    def flush(self) -> None:
        self._written.wait(1)


def _word(value: object) -> str:
    text = f"{value:.6f}" if isinstance(value, float) else str(value)
    if _BARE.fullmatch(text):
        return text
    return '"' + printable(text[:LONGEST_WORD].replace("\\", "\\\\").replace('"', '\\"')) + '"'
