"""The SQL that `workerd doctor` prints for an administrator to run. It needs no driver."""

TURN_FSYNC_ON = ["ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()"]
SHOW_LOGIN_RULES = ["SHOW hba_file"]


def make_schema(role: str) -> list[str]:
    return [f"CREATE SCHEMA workerd AUTHORIZATION {role}"]


def grant_all(role: str) -> list[str]:
    parts = ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA")
    return [f"GRANT ALL ON {part} workerd TO {role}" for part in parts]
