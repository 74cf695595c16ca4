"""This daemon as one of several hosts on a PostgreSQL store."""
