"""Each module here is a name for `builtin:`, and has a `prepare(task, catalog)`."""
