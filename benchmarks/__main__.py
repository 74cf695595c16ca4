"""`python -m benchmarks [PART ...]`: measure, then rewrite the figures in the manual and README.

Each part's figures are kept in build/bench/, so that one can be measured again alone.
Goals are printed beside the figures, and are left out of the pages.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import report

PARTS = (
    *("race", "features", "limits", "rivals", "shortcuts", "languages", "workflows"),
    "conditions",
    *("http_api", "clients", "cluster", "schedules", "run_time_schedules", "builtins_speed"),
)
FIGURES = Path(__file__).parents[1] / "build" / "bench"
_MEASURE = "import json, sys, benchmarks.{} as b; json.dump(b.measure(), open(sys.argv[1], 'w'))"


def main() -> None:
    FIGURES.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[1:] or PARTS:
        print(f"measuring {part}", file=sys.stderr, flush=True)
        # In a process of its own, so that no part inherits another's memory or children.
        command = [sys.executable, "-c", _MEASURE.format(part), FIGURES / f"{part}.json"]
        subprocess.run(command, check=True)
    figures = {file.stem: json.loads(file.read_text()) for file in FIGURES.glob("*.json")}
    if {"race", "features"} <= figures.keys():
        print(report.goals(figures["race"], figures["features"]))
    if kept := report.write(figures):
        print(f"these tables need other parts, and were kept: {', '.join(kept)}", file=sys.stderr)


if __name__ == "__main__":
    main()
