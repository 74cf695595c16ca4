"""One module a subcommand: a docstring, `add_arguments(parser)` and `run(args) -> int`."""
