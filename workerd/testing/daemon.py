"""A daemon for one test: the app's tasks and queues, and nothing that reaches production."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator

import msgspec

from workerd.api.client.spool import Spool
from workerd.config.load import Loader
from workerd.core.catalog import Log, Notify, Pool
from workerd.core.errors import WorkerdError

_KEPT_OF_A_POOL = ("path", "discover", "cwd", "worker", "preload", "memory_limit")


@contextlib.contextmanager
def temporary_daemon(catalog: str, folder: str) -> Iterator[Spool]:
    """Its log goes to the test's stderr, so pytest shows it beside a failure."""
    command = [sys.executable, "-P", "-m", __name__, catalog, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        answer = process.stdout.readline()
        problem = json.loads(answer) if answer else "it died"
        if problem is not None:
            raise WorkerdError(f"the test's daemon did not start: {problem}")
        yield Spool(f"{folder}/spool")


def _for_a_test(pool: Pool) -> Pool:
    """On the test's own Python, and under its variables."""
    env = {name: value for name, value in pool.env.items() if name not in os.environ}
    env_file = list(filter(os.path.exists, pool.env_file))
    kept = {name: getattr(pool, name) for name in _KEPT_OF_A_POOL}
    return msgspec.structs.replace(
        Pool(size=2, stop_timeout=0.5, env=env, env_file=env_file), **kept
    )


def _serve(file: str, folder: str) -> None:
    import signal
    import threading

    from workerd.master import daemon

    def load(file: str) -> Loader:
        loader = Loader(file)
        catalog = loader.catalog
        catalog.spool, catalog.state = f"{folder}/spool", f"{folder}/state"
        catalog.store = catalog.virtualenv = ""
        catalog.user = catalog.submitters = catalog.operators = ""
        catalog.metrics.listen = catalog.outbound.secret_file = ""
        catalog.http = None
        catalog.schedules = {}
        catalog.log = Log()
        if catalog.notify:  # it stays, since a task's `mail` is refused without it
            catalog.notify = Notify(events=[])
        catalog.pool = _for_a_test(catalog.pool)
        catalog.pools = {name: _for_a_test(pool) for name, pool in catalog.pools.items()}
        for task in catalog.tasks.values():
            task.hosts = []
            task.stated = [*task.stated, "hosts"]
        # The test's variables win, so that tasks use its settings and its database.
        catalog.env_file = [each for each in catalog.env_file if os.path.exists(each)]
        catalog.env |= {**os.environ, "WORKERD_SPOOL": catalog.spool, "WORKERD_URL": ""}
        catalog.env["WORKERD_CONFIG"] = f"{folder}/workerd.yaml"
        with open(catalog.env["WORKERD_CONFIG"], "w") as stand_in:  # for the `workerd` command
            stand_in.write("discover: [workerd.testing]\n")
        return loader

    def stop_with_the_test() -> None:
        os.read(0, 1)  # returns when the fixture closes the pipe, or pytest dies
        os.kill(os.getpid(), signal.SIGTERM)

    def on_ready(problems: list[str]) -> None:
        print("null", file=answer, flush=True)
        threading.Thread(target=stop_with_the_test, daemon=True).start()

    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        try:
            daemon.run(file, on_ready=on_ready, load=load)
        except WorkerdError as error:
            print(json.dumps(str(error)), file=answer)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
