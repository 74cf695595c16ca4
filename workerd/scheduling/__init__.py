"""The rules that decide which job starts when. They do no I/O, and know no SQL and no worker."""
