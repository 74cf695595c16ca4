"""Throw-away PostgreSQL and PgBouncer servers, with stock settings, on loopback.

The PostgreSQL is the first on $PATH, or else the newest that Debian has installed.
"""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.rig import free_port, until
from workerd.linux import processes

PASSWORD = "s3cret-pw"
_USER = "nobody" if os.geteuid() == 0 else None  # both servers refuse to run as root


def _program(name):
    return shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))


class _Server:
    env = None

    def __init__(self, host):
        self.host, self.port, self.process = host, free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="workerd-pg-"))
        if _USER:
            shutil.chown(self.folder, _USER)

    def url(self, database, user="postgres"):
        return f"postgresql://{user}:{PASSWORD}@{self.host}:{self.port}/{database}"

    def _launch(self, *argv):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                argv, cwd=self.folder, user=_USER, env=self.env, stdout=log, stderr=log
            )
        until(self._answers, what=f"{argv[0]} to start")

    def _answers(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self, how=signal.SIGINT):
        """For PostgreSQL, SIGINT is a fast shutdown, and SIGQUIT is as good as a crash."""
        self.process.send_signal(how)
        self.process.wait()

    def close(self):
        if self.process and self.process.poll() is None:
            processes.signal_tree(self.process.pid, signal.SIGCONT)
            self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)


class PostgresServer(_Server):
    PLAIN = "LOCALE_PROVIDER libc LOCALE 'C'"  # for a database in another encoding

    def __init__(self, host="127.0.0.1", env=None):
        super().__init__(host)
        self.env = env
        self._numbers, self._data = itertools.count(1), self.folder / "data"
        (self.folder / "password").write_text(PASSWORD)
        # A locale that does not sort by bytes, as most real servers have.
        options = "-U postgres --pwfile password -E UTF8 --locale C.UTF-8 --no-sync"
        options += " --locale-provider icu --icu-locale en-US"
        subprocess.run(
            [_program("initdb"), "-D", self._data, *options.split()],
            cwd=self.folder,
            user=_USER,
            check=True,
            capture_output=True,
        )
        (self._data / "pg_hba.conf").write_text("host all,replication all all scram-sha-256\n")
        self.start()

    def start(self):
        where = ("-h", self.host, "-p", str(self.port), "-k", "")
        self._launch(_program("postgres"), "-D", self._data, *where)

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def set(self, name, value):
        url = self.url("postgres")
        sql(url, f"ALTER SYSTEM SET {name} = '{value}'")
        sql(url, "SELECT pg_reload_conf()")
        until(lambda: sql(url, f"SHOW {name}") == [(value,)])


class Replica(PostgresServer):
    """A standby that streams from `primary`, on a port of its own or on a given one."""

    def __init__(self, primary, port=None):
        _Server.__init__(self, primary.host)
        self.port = port or self.port
        self._data = self.folder / "data"
        self._numbers = primary._numbers
        options = ["--checkpoint=fast", "--no-sync", "--no-manifest", "--write-recovery-conf"]
        subprocess.run(
            [_program("pg_basebackup"), "-d", primary.url("postgres"), "-D", self._data, *options],
            cwd=self.folder,
            user=_USER,
            check=True,
            capture_output=True,
        )
        self.start()

    def stop_streaming(self):
        """From now on it lags."""
        self.set("primary_conninfo", "")
        until(lambda: not sql(self.url("postgres"), "SELECT 1 FROM pg_stat_wal_receiver"))

    def promote(self):
        assert sql(self.url("postgres"), "SELECT pg_promote()") == [(True,)]


class PgBouncer(_Server):
    """In transaction mode, the strictest."""

    def __init__(self, server):
        super().__init__("127.0.0.1")
        self._server = server
        (self.folder / "users").write_text(f'"postgres" "{PASSWORD}"\n')
        (self.folder / "ini").write_text(
            f"[databases]\n* = host={server.host} port={server.port}\n[pgbouncer]\n"
            f"listen_addr = {self.host}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_login_retry = 1\n"
        )
        self._launch(shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "ini")

    def new_database(self):
        return self.url(self._server.new_database().rpartition("/")[2])


def copy_by_dump(source, target):
    dump = subprocess.run([_program("pg_dump"), "-Fc", source], check=True, capture_output=True)
    restore = [_program("pg_restore"), "--exit-on-error", "-d", target]
    subprocess.run(restore, input=dump.stdout, check=True)


def sql(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None
