"""The `Database` interface on PostgreSQL."""
