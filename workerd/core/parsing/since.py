"""The value of a `since` filter."""

import time

from workerd.core.parsing import values


def read_since(text: str) -> float:
    """Unix seconds, from a time or from a duration before now."""
    try:
        return time.time() - values.duration(text)
    except ValueError:
        try:
            return values.timestamp(text)
        except ValueError as error:
            raise ValueError(f"{error}; or a duration, such as 2h") from None
