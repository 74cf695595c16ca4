"""What `workerd doctor` asks of a server. It changes nothing, and makes no table."""

from msgspec import Struct

from workerd.store.db.postgres.connection import Connection

_SERVER = """
    SELECT quote_ident(current_user), current_database()::text, current_setting('fsync') = 'on',
        current_setting('transaction_read_only') = 'on',
        has_database_privilege(current_database(), 'CREATE')
"""
_SCHEMA_RIGHTS = """
    SELECT has_schema_privilege(oid, 'USAGE'), has_schema_privilege(oid, 'CREATE')
    FROM pg_namespace WHERE nspname = 'workerd'
"""
_CLOSED_TABLES = """
    SELECT 1 FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
    WHERE relnamespace = 'workerd'::regnamespace AND relkind IN ('r', 'v', 'S')
    AND (relkind <> 'S' OR needed IN ('SELECT', 'UPDATE'))
    AND NOT has_table_privilege(oid, needed) LIMIT 1
"""


class Server(Struct):
    role: str  # quoted for SQL
    database: str
    fsync: bool
    read_only: bool
    may_make_schema: bool


class Rights(Struct):
    may_use_tables: bool
    may_make_tables: bool


def server_of(connection: Connection) -> Server:
    [row] = connection.rows(_SERVER)
    return Server(*row)


def rights_of(connection: Connection) -> Rights | None:
    """None if there is no schema yet."""
    found = connection.rows(_SCHEMA_RIGHTS)
    if not found:
        return None
    [(may_use_schema, may_make_tables)] = found
    return Rights(may_use_schema and not connection.rows(_CLOSED_TABLES), may_make_tables)
