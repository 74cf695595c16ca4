"""What the SQL of this package shares."""

LOCK = int.from_bytes(b"wrkd")  # the advisory lock of every write transaction
NOW = "date_part('epoch', clock_timestamp())"
