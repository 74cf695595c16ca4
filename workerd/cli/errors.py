"""How the command tells of an error."""

import os
import sys

from workerd.core.errors import WorkerdError, printable


def report(error: Exception) -> int:
    """Print an error for the user, and return the exit status that it calls for."""
    text = str(error)
    if isinstance(error, OSError) and error.filename:
        text = f"{os.fsdecode(error.filename)}: {error.strerror}"
    print(printable(text, "\n\t"), file=sys.stderr, flush=True)
    return error.exit_status if isinstance(error, WorkerdError) else 1
