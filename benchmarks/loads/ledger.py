"""When jobs really started, by the file that the task `work.noted` writes."""

import bisect
import math
import time
from pathlib import Path


class Ledger:
    def __init__(self, folder: Path):
        self._path = folder / "ledger"
        self._path.touch()
        self._offset = 0

    def starts(self, prefix: str = "") -> dict[str, float]:
        """The time of each job whose name has this prefix, earliest first."""
        return dict(self._entries(prefix))

    def _entries(self, prefix: str) -> list[tuple[str, float]]:
        lines = self._path.read_text().split("\n")[:-1]
        found = [line.split() for line in lines if line.startswith(prefix)]
        return sorted(((name, float(at)) for name, at in found), key=lambda entry: entry[1])

    def times(self, prefix: str, since: float = 0, until: float = math.inf) -> list[float]:
        return [at for _, at in self._entries(prefix) if since <= at < until]

    def wait(self, prefix: str, seconds: float = 10) -> float:
        """The time of a start that no earlier wait has passed, or infinity if none comes.

        It reads only what is new, since the daemon shares its cores with this process.
        """
        deadline = time.monotonic() + seconds
        with self._path.open("rb") as file:
            while time.monotonic() < deadline:
                file.seek(self._offset)
                text = b"\n" + file.read()
                end = text.rindex(b"\n")
                start = text.find(b"\n" + prefix.encode(), 0, end)
                if start >= 0:
                    end = text.index(b"\n", start + 1)
                    self._offset += end
                    return float(text[start:end].split()[1])
                self._offset += end
                time.sleep(0.02)
        return math.inf


def most_in_a_second(times: list[float]) -> int:
    return max((bisect.bisect_left(times, at + 1) - n for n, at in enumerate(times)), default=0)


def worst_overtaking(times: list[float]) -> float:
    """Given starts in the order that was due: the longest that any came after a later one's."""
    worst, earliest = 0.0, math.inf
    for at in reversed(times):
        worst = max(worst, at - earliest)
        earliest = min(earliest, at)
    return worst
