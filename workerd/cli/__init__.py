"""The `workerd` command. Only the subcommand that runs is imported."""

import argparse
import gc
import os
import sys
from importlib import import_module

import workerd
from workerd.cli.errors import report
from workerd.core.errors import WorkerdError, unknown

_FOLDER = os.path.join(os.path.dirname(__file__), "commands")


def command_names() -> list[str]:
    files = sorted(name for name in os.listdir(_FOLDER) if name.endswith(".py") and name[0] != "_")
    return [name[:-3].rstrip("_").replace("_", "-") for name in files]


def build_parser(names: list[str] | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="workerd",
        description="A job daemon: drop a JSON file, and a supervised worker runs it.",
        epilog="Exit status: 0 fine, 1 failed, 2 wrong usage or a bad catalog, 3 not running.",
    )
    parser.add_argument("--version", action="version", version=f"workerd {workerd.__version__}")
    config_help = "the catalog; default: $WORKERD_CONFIG, ./workerd.yaml, /etc/workerd/workerd.yaml"
    parser.add_argument("-c", "--config", metavar="FILE", help=config_help)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names or command_names():
        file = "try_" if name == "try" else name.replace("-", "_")
        module = import_module(f"{__name__}.commands.{file}")
        text = module.__doc__ or ""
        command = commands.add_parser(name, help=text.partition("\n")[0], description=text)
        command.add_argument(
            "-c", "--config", metavar="FILE", default=argparse.SUPPRESS, help=config_help
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    start = 2 if argv[:1] in (["-c"], ["--config"]) else 0
    name = argv[start] if len(argv) > start and not argv[start].startswith("-") else None
    gc.disable()  # imports leave no garbage, and looking for it slows a short command
    if name == "submit" and "typing_extensions" not in sys.modules:
        _import_msgspec_alone()
    parser = build_parser([name] if name in command_names() else None)
    gc.freeze()
    gc.enable()
    if not argv:
        parser.print_help()
        return 2
    if name and name not in command_names():
        parser.error(unknown("command", name, command_names()))
    args, rest = parser.parse_known_args(argv)
    if rest:  # such as KEY=VALUE words after a flag
        given = argparse.Namespace(config=args.config)
        args = args.parser.parse_intermixed_args(argv[start + 1 :], given)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    except (WorkerdError, OSError) as error:
        return report(error)
    except KeyboardInterrupt:
        return 130
    return status


def _import_msgspec_alone() -> None:
    """Where typing_extensions is installed msgspec loads it, which doubles its import time."""
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import_module("msgspec")
    finally:
        del sys.modules["typing_extensions"]
