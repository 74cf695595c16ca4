"""The long trials: `python -m tests.torture [TRIAL [COUNT]]`. Each prints its figures as JSON."""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import closing
from importlib import import_module

from tests.rig import Site

COUNTS = {
    "kills": 1000,
    "errors": 500,
    "power": 200,
    "backlog": 1_000_000,
    "fuzz": 30_000,
    "soak": 10_000_000,
    "failovers": 50,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("trial", nargs="?", choices=COUNTS)
parser.add_argument("count", nargs="?", type=int)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
for trial in [args.trial] if args.trial else COUNTS:
    folder, began = tempfile.mkdtemp(prefix=f"workerd-{trial}-"), time.monotonic()
    print(f"{trial}: in {folder}, which stays if the trial fails", flush=True)
    with closing(Site(folder)) as site:
        module = import_module(f"tests.torture.{trial}")
        figures = module.run(site, args.count or COUNTS[trial], args.seed)
    print(json.dumps({**figures, "seconds": round(time.monotonic() - began)}, indent=1))
    shutil.rmtree(folder)
