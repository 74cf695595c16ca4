"""The `Database` interface, its two implementations, and the tables."""
