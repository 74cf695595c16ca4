"""What the SQL of this package shares."""

LOCK = int.from_bytes(b"wrkd")  # the advisory lock of every write transaction
TAKE_LOCK = f"SELECT pg_advisory_xact_lock({LOCK})"
NOW = "date_part('epoch', clock_timestamp())"
# Tells one run of a server from every other. Commits can be lost only where this changes.
SERVER = "date_part('epoch', pg_postmaster_start_time())"
