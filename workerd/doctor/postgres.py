"""Whether the daemon could use its PostgreSQL store."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing

from workerd.core.errors import CatalogError, StoreError, StoreUnreachable
from workerd.doctor.findings import Finding, command, edit
from workerd.doctor.site import Site
from workerd.store import sqlite_left_behind
from workerd.store.db import schema
from workerd.store.db.postgres import errors, login, remedies, survey
from workerd.store.db.postgres.address import Address
from workerd.store.db.postgres.connection import OLDEST_SERVER, Connection
from workerd.store.db.postgres.schema import format_of

_PATIENCE = 5


def store(site: Site) -> Iterator[Finding]:
    catalog = site.catalog
    try:
        address = Address(catalog.store)
    except CatalogError as error:
        yield Finding("problem", str(error), _change_store(site))
        return
    if problem := sqlite_left_behind(catalog):
        yield Finding("problem", problem, command("workerd", "migrate-store", "-c", catalog.file))
    try:
        # Not through a `Database`, whose first transaction would make the tables.
        with site.as_daemon(), site.at_home():
            login.check(address)
            connection = Connection(address, "workerd doctor", _PATIENCE)
        with closing(connection):
            server = survey.server_of(connection)
            yield from _settings(site, server, address.name)
            yield from _schema(connection, server, address.name)
    except StoreError as error:
        yield Finding("problem", str(error), _way_in(site, address.settings, error))


def _settings(site: Site, server: survey.Server, name: str) -> Iterator[Finding]:
    if not server.fsync:
        text = f"{name} runs with fsync off, so a power cut there can lose or damage any job"
        yield Finding("warning", text, _psql(server.database, remedies.TURN_FSYNC_ON))
    if server.read_only:
        yield Finding("problem", f"{name} is read-only, as a standby is", _change_store(site))


def _schema(connection: Connection, server: survey.Server, name: str) -> Iterator[Finding]:
    rights = survey.rights_of(connection)
    if rights is None:
        if not server.may_make_schema:
            text = f"{name} has no schema workerd, and the role {server.role} may not make it"
            fix = _psql(server.database, remedies.make_schema(server.role))
            yield Finding("problem", text, fix)
        return
    version = format_of(connection) if rights.may_use_tables else 0
    if version > schema.VERSION:
        text = f"{name} has format {version}, made by a newer workerd"
        upgrade = command(sys.executable, "-m", "pip", "install", "--upgrade", "workerd[postgres]")
        yield Finding("problem", text, upgrade)
    elif not rights.may_use_tables or (version < schema.VERSION and not rights.may_make_tables):
        text = f"{name}: the role {server.role} lacks rights in the schema workerd"
        yield Finding("problem", text, _psql(server.database, remedies.grant_all(server.role)))


def _way_in(site: Site, settings: dict[str, str], error: StoreError) -> str:
    match error:
        case StoreUnreachable():
            where = [f"--{key}={settings[key]}" for key in ("host", "port") if settings.get(key)]
            return f"{command('pg_isready', *where)}  # then start the server, or change store"
        case errors.PasswordMissing():
            return _edit_passwords(site, settings)
        case errors.NotAskedForPassword():
            rules = _psql("postgres", remedies.SHOW_LOGIN_RULES)
            return f"{rules}; let this host in there, or change store"
        case errors.LoginRefused() if "password" not in settings:
            return f"{_edit_passwords(site, settings)}; or change store"
        case errors.WrongEncoding():
            create = "sudo -u postgres createdb --template=template0 --encoding=UTF8 --locale=C"
            return f"{create} NAME  # on the server; then change store"
        case errors.ServerTooOld():
            return f"{_change_store(site)}, or upgrade the server to {OLDEST_SERVER} or later"
    return _change_store(site)


def _psql(database: str, statements: list[str]) -> str:
    options = [word for each in statements for word in ("-c", each)]
    return f"{command('sudo', '-u', 'postgres', 'psql', '-d', database, *options)}  # on the server"


def _edit_passwords(site: Site, settings: dict[str, str]) -> str:
    file = settings.get("passfile") or os.path.join(site.home, ".pgpass")
    return f"{edit(file)}  # mode 0600, owned by {site.name}: HOST:PORT:*:ROLE:PASSWORD"


def _change_store(site: Site) -> str:
    return f"{edit(site.catalog.file)}  # and change store"
