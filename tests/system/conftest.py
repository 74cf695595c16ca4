import os
import subprocess
import sysconfig
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import workerd
from tests.rig import Site
from tests.system.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture(scope="session")
def public_python():
    """The system's Python with the libraries of this one, which may lie in root's home."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
        [packages] = Path(folder).glob("lib/*/site-packages")
        paths = [sysconfig.get_path("platlib"), str(Path(workerd.__file__).parents[1])]
        (packages / "tested.pth").write_text("\n".join(paths))
        yield f"{folder}/bin/python"


@pytest.fixture
def store_url(postgres):
    """An empty database. `site.base["store"] = store_url` puts a site on it."""
    return postgres.new_database()


@pytest.fixture
def hosts(tmp_path, store_url):
    """Makes sites that share one database: `hosts("a").start()`."""
    with ExitStack() as stack:

        def make(name, **base):
            site = stack.enter_context(closing(Site(tempfile.mkdtemp(prefix=name, dir=tmp_path))))
            site.base |= {"store": store_url, "host": name, **base}
            return site

        yield make
