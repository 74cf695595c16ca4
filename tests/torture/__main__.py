"""The long trials: `python -m tests.torture [TRIAL [COUNT]]`. Each prints its figures as JSON."""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from importlib import import_module

from tests.rig import Site
from tests.system.postgres import PostgresServer

COUNTS = {
    "kills": 1000,
    "mixed": 1000,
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
parser.add_argument("--postgres", action="store_true", help="for kills and mixed: not on SQLite")
args = parser.parse_args()
for trial in [args.trial] if args.trial else COUNTS:
    folder, began = tempfile.mkdtemp(prefix=f"workerd-{trial}-"), time.monotonic()
    print(f"{trial}: in {folder}, which stays if the trial fails", flush=True)
    with ExitStack() as stack:
        server = stack.enter_context(closing(PostgresServer())) if args.postgres else None
        site = stack.enter_context(closing(Site(folder)))
        if server:
            site.base["store"] = server.new_database()
        module = import_module(f"tests.torture.{trial}")
        figures = module.run(site, args.count or COUNTS[trial], args.seed)
    print(json.dumps({**figures, "seconds": round(time.monotonic() - began)}, indent=1))
    shutil.rmtree(folder)
