import subprocess

from tests.rig import WORKERD, until


def test_watch_follows_the_path_of_every_pool(site, tmp_path_factory):
    module = tmp_path_factory.mktemp("elsewhere") / "model.py"
    module.write_text("def get(): return 1")
    pools = {"ml": {"size": 1, "path": str(module.parent)}}
    site.configure({"version": {"call": "model:get", "pool": "ml"}}, pools=pools)
    with open(site.folder / "run.log", "ab") as log:
        site.process = subprocess.Popen(
            [*WORKERD, "run", "--watch", "-c", site.catalog], stderr=log
        )
    assert site.run("version")["result"] == 1
    module.write_text("def get(): return 2")
    until(lambda: site.run("version")["result"] == 2)


def test_watch_follows_the_code_of_a_pools_worker(site):
    script = site.folder / "worker.sh"
    code = """read hello <&3; echo ready 1 {} >&3
        while read verb number job <&3; do echo result $number VALUE >&3; done"""
    script.write_text(code.replace("VALUE", "1"))
    pools = {"sh": {"size": 1, "worker": ["sh", "worker.sh"]}}
    site.configure({"version": {"call": "any", "pool": "sh"}}, pools=pools)
    with open(site.folder / "run.log", "ab") as log:
        site.process = subprocess.Popen(
            [*WORKERD, "run", "--watch", "-c", site.catalog], stderr=log
        )
    assert site.run("version")["result"] == 1
    script.with_name("draft").write_text(code.replace("VALUE", "2"))
    script.with_name("draft").rename(script)
    until(lambda: site.run("version")["result"] == 2)


def test_watch_reloads_code_and_catalog_and_outlives_a_syntax_error(site):
    module = site.folder / "app/version.py"
    module.parent.mkdir()
    module.write_text("def get(): return 1")
    site.configure({"version": {"call": "app.version:get"}})
    with open(site.folder / "run.log", "ab") as log:
        site.process = subprocess.Popen(
            [*WORKERD, "run", "--watch", "-c", site.catalog], stderr=log
        )
    assert site.run("version")["result"] == 1

    module.write_text("def get(): return (")
    until(lambda: "reload failed" in site.log())
    assert site.run("version")["result"] == 1

    module.write_text("def get(): return 2")
    until(lambda: site.run("version")["result"] == 2)

    site.configure({"renamed": {"call": "app.version:get"}})
    until(lambda: site.log().count("reloaded") == 2)
    assert site.run("renamed")["result"] == 2
    site.stop()
    assert site.log().count("reloaded") == 2  # jobs and their files are no change
