"""Make and migrate the tables: each common step, then what `formats/` adds to it here."""

from importlib.resources import files

from workerd.store.db import schema
from workerd.store.db.postgres.connection import Connection
from workerd.store.db.postgres.names import TAKE_LOCK

# Text sorts by its bytes, as in SQLite, whatever the database's locale.
_SORT_TEXT_BY_BYTES = """
    DO $$
    DECLARE
        found record;
    BEGIN
        FOR found IN
            SELECT relname, attname FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
            WHERE relnamespace = 'workerd'::regnamespace AND relkind = 'r'
            AND atttypid = 'text'::regtype AND attcollation = '"default"'::regcollation
        LOOP
            EXECUTE format(
                'ALTER TABLE %I ALTER %I TYPE text COLLATE "C"', found.relname, found.attname
            );
        END LOOP;
    END $$
"""
_HAS_SCHEMA = "SELECT 1 FROM pg_namespace WHERE nspname = 'workerd'"
_HAS_TABLES = "SELECT 1 FROM pg_tables WHERE schemaname = 'workerd' AND tablename = 'format'"


def format_of(connection: Connection) -> int:
    """The format's version; 0 before the tables are made."""
    if not connection.rows(_HAS_TABLES):
        return 0
    [(version,)] = connection.rows("SELECT version FROM workerd.format")
    return int(version)


def migrate(connection: Connection, store: str) -> None:
    """All steps or none. Of hosts that start at once, the first does it."""
    connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
    connection.send("SET LOCAL search_path = workerd")
    connection.send("SET LOCAL statement_timeout = 0")
    connection.send(TAKE_LOCK)
    # A role that was given the schema may lack the right to make one.
    if not connection.rows(_HAS_SCHEMA):
        connection.send("CREATE SCHEMA workerd")
    version = format_of(connection)
    for number, step in enumerate(schema.steps_from(version, store), version + 1):
        connection.send_script(step.replace("{key}", "BIGINT PRIMARY KEY"))
        connection.send_script(_SORT_TEXT_BY_BYTES)
        connection.send_script(files(__package__).joinpath(f"formats/{number}.sql").read_text())
        connection.send_script(_SORT_TEXT_BY_BYTES)
    connection.send("UPDATE format SET version = ?", schema.VERSION)
    connection.rows("COMMIT")
