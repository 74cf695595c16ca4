"""`workerd doctor` with `store:` set: it finds each fault, and the SQL that it prints cures it."""

import json
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tests.rig import free_port, until
from tests.system.postgres import PASSWORD, PostgresServer, sql
from workerd.config.load import load_catalog
from workerd.doctor import examine


def findings(site, url, check="store", **options):
    done = site.configure(workers=1, store=url).cli("doctor", "--json", status=None, **options)
    assert "-pw" not in done.stdout and not done.stderr
    return json.loads(done.stdout)[check]


def the_finding(site, url, words, **options):
    [finding] = findings(site, url, **options)
    assert words in finding["message"]
    return finding


def cure(server, finding):
    words = shlex.split(finding["fix"], comments=True)
    assert words[:5] == ["sudo", "-u", "postgres", "psql", "-d"]
    subprocess.run(["psql", server.url(words[5]), *words[6:]], check=True, capture_output=True)


def test_a_sound_database_passes_and_is_left_empty(site, store_url):
    assert findings(site, store_url) == []
    assert sql(store_url, "SELECT 1 FROM pg_namespace WHERE nspname = 'workerd'") == []


def test_each_reason_for_not_getting_in_has_its_own_fix(site, postgres, store_url):
    for name, encoding in (("latin", "LATIN1"), ("ascii", "SQL_ASCII")):
        options = f"TEMPLATE template0 ENCODING {encoding} {postgres.PLAIN}"
        sql(store_url, f"CREATE DATABASE {name} {options}")
    for url, words, fix in [
        (store_url.replace(f":{postgres.port}/", f":{free_port()}/"), "refused", "pg_isready"),
        (store_url.replace(PASSWORD, "wrong-pw"), "authentication failed", "change store"),
        (store_url.replace(PASSWORD, "wrong@-pw"), "%40", "change store"),
        (store_url.replace(f":{PASSWORD}", ""), "no password", ".pgpass"),
        (postgres.url("absent"), "does not exist", "change store"),
        (postgres.url("latin"), "LATIN1", "createdb"),
        (postgres.url("ascii"), "SQL_ASCII", "createdb"),
        (f"{store_url}?options=-cdefault_transaction_read_only%3Don", "read-only", "change store"),
    ]:
        finding = the_finding(site, url, words)
        assert finding["level"] == "problem" and fix in finding["fix"]


def test_a_missing_driver_is_found(site, store_url, tmp_path):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/psycopg.py").write_text("raise ImportError('it is not here')")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "hidden")}
    finding = the_finding(site, store_url, "needs psycopg", env=env)
    assert "pip install" in finding["fix"] and "pip install" not in finding["message"]


def test_missing_rights_are_found_and_the_printed_sql_cures_them(site, postgres, store_url):
    sql(store_url, f"""CREATE ROLE "Shop's" LOGIN PASSWORD '{PASSWORD}'""")
    url = store_url.replace("postgres:", "Shop's:")
    cure(postgres, the_finding(site, url, "has no schema workerd"))
    assert findings(site, url) == []
    sql(store_url, """REVOKE CREATE ON SCHEMA workerd FROM "Shop's" """)
    cure(postgres, the_finding(site, url, "lacks rights"))
    site.start().stop()
    for right in ("USAGE ON SCHEMA workerd", "DELETE ON workerd.jobs", "UPDATE ON workerd.news"):
        sql(store_url, f"""REVOKE {right} FROM "Shop's" """)
        cure(postgres, the_finding(site, url, "lacks rights"))
    assert findings(site, url) == []
    assert site.start().run("echo", [1])["result"] == 1


def test_what_else_would_stop_the_start_is_found(site, store_url):
    site.start(workers=1, store=store_url).stop()
    sql(store_url, "UPDATE workerd.format SET version = 99")
    (site.state / "jobs.db").touch()
    left, newer = findings(site, store_url)
    assert "left behind" in left["message"] and "migrate-store" in left["fix"]
    assert "newer workerd" in newer["message"] and "--upgrade" in newer["fix"]


def test_fsync_off_is_a_warning(site):
    with closing(PostgresServer()) as server:
        url = server.new_database()
        sql(url, "ALTER SYSTEM SET fsync = off")
        sql(url, "SELECT pg_reload_conf()")
        until(lambda: sql(url, "SHOW fsync") == [("off",)])
        finding = the_finding(site, url, "fsync off")
        assert finding["level"] == "warning"
        cure(server, finding)
        until(lambda: sql(url, "SHOW fsync") == [("on",)])


def test_a_password_in_the_catalog_is_a_secret(site, store_url):
    site.configure().catalog.chmod(0o644)
    the_finding(site, store_url, "every user can read the secrets", check="catalog")
    assert findings(site, store_url.replace(f":{PASSWORD}", ""), "catalog") == []


def test_root_logs_in_with_the_daemons_pgpass_and_not_its_own(site, store_url, monkeypatch):
    site.configure(store=store_url.replace(f":{PASSWORD}", ""), user="nobody")
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        account = pwd.getpwnam("nobody")
        moved = pwd.struct_passwd((*account[:5], home, account.pw_shell))
        monkeypatch.setattr(pwd, "getpwuid", lambda uid: moved)
        (file := Path(home, ".pgpass")).write_text(f"*:*:*:*:{PASSWORD}\n")
        file.chmod(0o600)
        [finding] = examine(load_catalog(str(site.catalog)))["store"]
        assert str(file) in finding.fix
        shutil.chown(file, "nobody")
        assert examine(load_catalog(str(site.catalog)))["store"] == []
