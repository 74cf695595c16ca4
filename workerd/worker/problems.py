"""What went wrong while a pool's code loaded. One broken module can take hundreds of tasks."""

from workerd.core.plural import plural


class Problems:
    def __init__(self) -> None:
        self.by_task: dict[str, str] = {}
        self._by_cause: dict[str, list[tuple[str, str]]] = {}  # each place, with its traceback

    def add(self, place: str, cause: str, trace: str = "") -> None:
        self._by_cause.setdefault(cause, []).append((place, trace))

    def add_of_task(self, task: str, place: str, cause: str, trace: str = "") -> None:
        self.add(f"{place}: tasks.{task}", cause, trace)
        self.by_task[task] = f"{place}: tasks.{task}: {cause}"

    def each_cause_once(self) -> list[str]:
        """The first line of each stands for all of it, since health shows no more."""
        return [_describe(cause, places) for cause, places in self._by_cause.items()]


def _describe(cause: str, places: list[tuple[str, str]]) -> str:
    lines = []
    shown = set()
    for place, trace in places:
        lines += f"{place}: {cause}".split("\n")
        if trace and trace not in shown:
            shown.add(trace)
            lines.append(trace)
    if len(places) > 1:
        lines[0] += f" (and {plural(len(places) - 1, 'other task')})"
    return "\n".join(lines)
