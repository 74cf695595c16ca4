"""Errors whose message is written for the user, so no traceback is shown with it."""

from collections.abc import Iterable


class WorkerdError(Exception):
    exit_status = 1


class UsageError(WorkerdError):
    exit_status = 2


class CatalogError(UsageError):
    """Every mistake found in a catalog, one a line."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class UnknownJob(UsageError):
    exit_status = 1


class UnknownSchedule(UsageError):
    pass


class NotOwned(UsageError):
    """A submitter asked to change what is not its own."""


class InvalidVerb(UsageError):
    """A verb can never be done as it is written."""


class JobEnded(UsageError):
    """What was asked for needs a job that has not ended."""

    exit_status = 1


class NotRunning(WorkerdError):
    exit_status = 3


class Restarting(WorkerdError):
    """The daemon has stopped, and wants its supervisor to start it anew."""

    exit_status = 75


class StoreError(WorkerdError):
    """The store cannot be opened, read or written now."""


class Unstorable(StoreError):
    """The store works, but refuses what it was given, and always will."""


class StoreFull(StoreError):
    """Its disk had no room for a transaction, of which nothing was stored."""


class StoreUnreachable(StoreError):
    """Its server is down or out of reach, which may pass by itself."""


def as_workerd_error(error: WorkerdError | OSError) -> WorkerdError:
    return error if isinstance(error, WorkerdError) else WorkerdError(str(error))


def quoted(value: object, limit: int = 80) -> str:
    """A caller's value, short and printable, for use in a message."""
    text = str(value)
    if len(text) > limit:
        text = f"{text[:limit]}..."
    return f'"{printable(text)}"'


def printable(text: str, keep: str = "") -> str:
    """Escape whatever could break a line or drive a terminal, except the characters in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def storable(text: str) -> str:
    """A caller's key, for a query. Only what no stored key can hold is escaped."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, and what was probably meant."""
    import difflib

    names = sorted(known)
    problem = f"unknown {kind} {quoted(name)}"
    if close := difflib.get_close_matches(str(name)[:200].lower(), names, n=1):
        return f'{problem}; did you mean "{close[0]}"?'
    if not names:
        return f"{problem}; there are none"
    if len(names) > 20:
        names = [*names[:20], "..."]
    return f"{problem}; use one of: {', '.join(names)}"
