import json
import re


def test_variables_reach_tasks_as_utf8_whatever_the_daemons_locale(site):
    (site.folder / "app.env").write_text("FILED=Café\n", encoding="utf-8")
    tasks = {"show": {"command": ["printenv", "FILED", "STATED"]}}
    site.configure(tasks, env_file="app.env", env={"STATED": "Zoë"})
    site.start(env={"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"})
    assert site.run("show")["result"].split() == ["Café", "Zoë"]


APP = """
import enum, os, tempfile
import library, workerd
from pydantic import Field
from pydantic_settings import BaseSettings

class Settings(BaseSettings, env_prefix="shop_"):
    region: str = "north"
    key: str = Field("", alias="API_KEY")
    passed: str = ""

URL = library.setting(enum.Enum("Names", {"URL": "DATABASE_URL"}, type=str).URL)
FOUND = [os.getenv("SHOP_PASSED"), os.getenv("NOWHERE_SET"), library.setting("TERM")]
tempfile.gettempdir()  # Python's own reading of $TMPDIR

@workerd.task(env={"OWN": "1"})
def charge():
    os.environ["WRITTEN"] = os.environ["OWN"]
    return os.environ["STRIPE_KEY"], os.environ.get("LIMIT")  # not os.getenv("COMMENTED")
"""


def test_check_warns_of_variables_that_the_app_reads_and_only_the_daemon_has(site):
    (site.folder / "site-packages").mkdir()
    library = "import os\ndef setting(name): return os.environ.get(name)"
    (site.folder / "site-packages/library.py").write_text(library)
    (site.folder / "shop.py").write_text(APP)
    site.configure(discover=["shop"], path=[".", "site-packages"], pass_env=["SHOP_PASSED"])
    warned = ["API_KEY", "DATABASE_URL", "LIMIT", "SHOP_REGION", "STRIPE_KEY"]
    others = ["SHOP_PASSED", "TERM", "TMPDIR", "OWN", "WRITTEN", "COMMENTED", "UNREAD"]
    done = site.cli("check", env=dict.fromkeys([*warned, *others], "s3cret"))
    assert re.findall(r"reads \$(\w+)", done.stderr) == warned
    assert "shop.py:12: the app reads $DATABASE_URL" in done.stderr
    assert "s3cret" not in done.stderr and "is fine" in done.stdout


def test_warning_explains_an_import_that_fails_for_want_of_a_variable(site):
    (site.folder / "shop.py").write_text("import os\nURL = os.environ['DATABASE_URL']")
    site.configure(discover=["shop"])
    report = json.loads(site.cli("check", "--json", env={"DATABASE_URL": "a"}, status=2).stdout)
    assert "KeyError" in report["problems"][0]
    assert "pass_env" in report["warnings"][0]
