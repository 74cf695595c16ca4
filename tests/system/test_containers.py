"""The Compose file and the Kubernetes manifests. The tests stand in for their engines."""

import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

import workerd
from tests.manual import DOCS, shell
from tests.rig import WORKERD, free_port, until
from tests.system.postgres import sql
from tests.web.rig import TOKEN
from workerd.config.load import load_catalog
from workerd.core.parsing import values

PACKAGING = Path(__file__).parents[2] / "packaging"
COMPOSE = yaml.safe_load((PACKAGING / "compose.yaml").read_text())
MANIFESTS = {
    each["kind"]: each for each in yaml.safe_load_all((PACKAGING / "kubernetes.yaml").read_text())
}
POD = MANIFESTS["Deployment"]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
SERVICE = COMPOSE["services"]["workerd"]
HELD = """
import os, time

@workerd.task
def hold():
    open("held", "w").close()
    while not os.path.exists("gate"):
        time.sleep(0.01)
"""


def test_compose_file_fits_its_schema():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, PACKAGING / "compose.yaml"], check=True)


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_manifests_fit_their_schemas(version):
    for manifest in MANIFESTS.values():
        kubernetes_validate.validate(manifest, version, strict=True)


def start(site, catalog, store_url, monkeypatch):
    """As in the image, but with the test's folders and ports. Returns a client of its API."""
    api = f"127.0.0.1:{free_port()}"
    catalog = catalog.replace("0.0.0.0:3939", api).replace("0.0.0.0:9939", f"127.0.0.1:{site.port}")
    catalog = re.sub(r"/run/secrets(/workerd)?|/app", str(site.folder), catalog)
    site.catalog.write_text(re.sub(r"/var/lib/workerd(/state)?", str(site.state), catalog))
    (site.folder / "token").write_text(TOKEN)
    (site.folder / "callback.secret").write_text("0123456789abcdef" * 4)
    shown = re.search(r"(?s)```python\n(.*?)```", (DOCS / "containers.md").read_text())[1]
    (site.folder / "tasks.py").write_text(shown + HELD)
    monkeypatch.setenv("DATABASE_URL", store_url)
    monkeypatch.setenv("WORKERS", "1")
    site.start()
    return workerd.Client(url=f"http://{api}", token=TOKEN)


@pytest.mark.parametrize("engine", ["compose", "kubernetes"])
def test_daemon_serves_and_drains_within_the_grace_period(site, store_url, monkeypatch, engine):
    if engine == "compose":
        catalog = COMPOSE["configs"]["catalog"]["content"]
        probe = SERVICE["healthcheck"]["test"][1:]
        grace = values.duration(SERVICE["stop_grace_period"])
    else:
        catalog = MANIFESTS["ConfigMap"]["data"]["workerd.yaml"]
        probe = CONTAINER["startupProbe"]["exec"]["command"]
        pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
        grace = POD["terminationGracePeriodSeconds"] - pause
    client = start(site, catalog, store_url, monkeypatch)
    assert load_catalog(str(site.catalog)).pool.stop_timeout < grace
    shell(" ".join(probe), site)
    assert client.submit("greet", {"name": "Ann"}).result(30) == "Hello, Ann"
    held = client.submit("hold")
    until((site.folder / "held").exists)
    site.process.terminate()
    until(lambda: site.status()["state"] != "ready")
    shell(f"! {' '.join(probe)}", site)
    site.release()
    assert site.process.wait(30) == 0
    job = site.show(held.id)
    assert (job["state"], job["attempts"]) == ("succeeded", 1)


def test_pod_is_alive_but_not_ready_while_the_database_is_down(site, postgres, monkeypatch):
    url = postgres.new_database()
    start(site, MANIFESTS["ConfigMap"]["data"]["workerd.yaml"], url, monkeypatch)
    name, admin = url.rpartition("/")[2], postgres.url("postgres")
    sql(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    sql(admin, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", name)
    _, *words = CONTAINER["readinessProbe"]["exec"]["command"]
    assert subprocess.run([*WORKERD, *words], cwd=site.folder, capture_output=True).returncode
    assert site.get(CONTAINER["livenessProbe"]["httpGet"]["path"])[0] == 200
