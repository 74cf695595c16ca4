"""Counts in sentences."""


def plural(count: int, noun: str) -> str:
    """Such as "1 job" or "2,000 jobs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
