"""`python -m benchmarks [PART ...]`: measure, then rewrite the figures in docs/performance.md.

Each part's figures are kept in build/bench/, so that one can be measured again alone.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import report

PARTS = (
    *("race", "features", "limits", "rivals", "shortcuts"),
    *("http_api", "clients", "cluster", "schedules", "builtins_speed"),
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
    if missing := [part for part in PARTS if not (FIGURES / f"{part}.json").exists()]:
        sys.exit(f"the page was not rewritten: it also needs {', '.join(missing)}")
    report.write({part: json.loads((FIGURES / f"{part}.json").read_text()) for part in PARTS})


if __name__ == "__main__":
    main()
