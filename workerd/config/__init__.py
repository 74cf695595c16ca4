"""Finding and reading the catalog, with errors that name the file and line."""
