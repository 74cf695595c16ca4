"""One app in each language that has a worker, and how a catalog names its tasks."""

import shutil
from pathlib import Path
from typing import NamedTuple

import workerd

PHP_FILE = Path(workerd.__file__).parent / "php/Workerd.php"
NODE_FILE = Path(workerd.__file__).parent / "node/workerd.cjs"
APPS = Path(__file__).with_name("workers")


class Language(NamedTuple):
    app: str
    worker: list[str]
    prefix: str  # of a `call`

    def install(self, site):
        for file in (APPS / self.app, PHP_FILE, NODE_FILE):
            shutil.copy(file, site.folder)
        return site

    def pool(self, **settings):
        return {"size": 1, "worker": self.worker, **settings}

    def task(self, name, **settings):
        return {"call": self.prefix + name, "pool": "app", **settings}


PYTHON = Language("app.py", [], "app:")
PHP = Language("app.php", ["php", "app.php"], "App::")
NODE = Language("app.cjs", ["node", "app.cjs"], "")
