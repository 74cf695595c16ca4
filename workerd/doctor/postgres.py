"""Whether the daemon could use its PostgreSQL store."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from workerd.core.errors import CatalogError, StoreError, StoreUnreachable, WorkerdError
from workerd.doctor.findings import Finding, command
from workerd.doctor.patient import Patient
from workerd.store import open_database
from workerd.store.db import schema

if TYPE_CHECKING:  # the driver may be missing
    from workerd.store.db.postgres.connection import Connection

_SERVER = (
    "SELECT quote_ident(current_user), current_database()::text, current_setting('fsync'), "
    "current_setting('transaction_read_only'), has_database_privilege(current_database(), 'CREATE')"
)
_SCHEMA = (
    "SELECT has_schema_privilege(oid, 'USAGE'), has_schema_privilege(oid, 'CREATE') "
    "FROM pg_namespace WHERE nspname = 'workerd'"
)
_CLOSED_TABLES = (
    "SELECT 1 FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed "
    "WHERE relnamespace = 'workerd'::regnamespace AND relkind IN ('r', 'S') "
    "AND (relkind = 'r' OR needed IN ('SELECT', 'UPDATE')) "
    "AND NOT has_table_privilege(oid, needed) LIMIT 1"
)
_PIP = (sys.executable, "-m", "pip", "install")


def store(patient: Patient) -> Iterator[Finding]:
    catalog = patient.catalog
    try:
        name = open_database(catalog, write=False).name  # which does not connect yet
    except CatalogError as error:
        no_driver = "psycopg" in str(error)
        yield _problem(error, command(*_PIP, "workerd[postgres]") if no_driver else _edit(patient))
        return
    from workerd.master.cluster.membership import check_nothing_left
    from workerd.store.db.postgres.address import settings_of
    from workerd.store.db.postgres.connection import Connection

    try:
        check_nothing_left(catalog)
    except WorkerdError as error:
        yield _problem(error, command("workerd", "migrate-store", "-c", catalog.file))
    settings = settings_of(catalog.store)
    try:
        # Not through a `Database`, whose first transaction would make the tables.
        with patient.as_daemon(), patient.at_home():
            connection = Connection(settings, "workerd doctor", patience=5, prepare=False)
        with closing(connection):
            yield from _examine(patient, connection, name)
    except StoreError as error:
        yield Finding("problem", str(error), _way_in(patient, settings, error))


def _examine(patient: Patient, connection: "Connection", name: str) -> Iterator[Finding]:
    from workerd.store.db.postgres.database import format_of

    [(role, database, fsync, read_only, may_make_schema)] = connection.rows(_SERVER)
    if fsync == "off":
        text = f"{name} runs with fsync off, so a power cut there can lose or damage any job"
        fix = _psql(database, "ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()")
        yield Finding("warning", text, fix)
    if read_only == "on":
        yield Finding("problem", f"{name} is read-only, as a standby is", _edit(patient))
    rights = connection.rows(_SCHEMA)
    if not rights:
        if not may_make_schema:
            text = f"{name} has no schema workerd, and the role {role} may not make it"
            fix = _psql(database, f"CREATE SCHEMA workerd AUTHORIZATION {role}")
            yield Finding("problem", text, fix)
        return
    [(may_use, may_make_tables)] = rights
    usable = may_use and not connection.rows(_CLOSED_TABLES)
    try:
        steps = usable and schema.steps_from(format_of(connection), name)
    except StoreError as error:
        if connection.closed:
            raise
        yield _problem(error, command(*_PIP, "--upgrade", "workerd[postgres]"))
        return
    if not usable or (steps and not may_make_tables):
        parts = ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA")
        fix = _psql(database, *(f"GRANT ALL ON {part} workerd TO {role}" for part in parts))
        yield Finding("problem", f"{name}: the role {role} lacks rights in the schema workerd", fix)


def _way_in(patient: Patient, settings: dict[str, str], error: StoreError) -> str:
    if isinstance(error, StoreUnreachable):
        where = [f"--{key}={settings[key]}" for key in ("host", "port") if settings.get(key)]
        return f"{command('pg_isready', *where)}  # then start the server, or change store"
    if re.search("authentication failed|no password", str(error)) and "password" not in settings:
        file = settings.get("passfile") or os.path.join(patient.home, ".pgpass")
        return f"{_editor(file)}  # mode 0600, owned by {patient.name}: HOST:PORT:*:ROLE:PASSWORD"
    if "pg_hba" in str(error):
        return f"{_psql('postgres', 'SHOW hba_file')}; let this host in there"
    if "has the encoding" in str(error):
        create = "sudo -u postgres createdb --template=template0 --encoding=UTF8 --locale=C NAME"
        return f"{create}  # on the server; then change store"
    return _edit(patient)


def _problem(error: WorkerdError, fix: str) -> Finding:
    """The store's own words, less the advice that the fix repeats."""
    text = re.sub(r"(; install it|; move them|\. Upgrade) .*", "", str(error))
    return Finding("problem", text, fix)


def _psql(database: str, *statements: str) -> str:
    options = [word for each in statements for word in ("-c", each)]
    return f"{command('sudo', '-u', 'postgres', 'psql', '-d', database, *options)}  # on the server"


def _edit(patient: Patient) -> str:
    return f"{_editor(patient.catalog.file)}  # and change store"


def _editor(file: str) -> str:
    return f"${{EDITOR:-vi}} {command(file)}"
