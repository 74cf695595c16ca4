"""Validate the catalog, import each callable and find each command."""

import re
import sys
from argparse import ArgumentParser, Namespace

from workerd.account import operators_group
from workerd.cli import output
from workerd.config.find import find_catalog
from workerd.config.http import check_files
from workerd.config.load import Loader
from workerd.core.catalog import offered_tasks
from workerd.core.errors import CatalogError, printable
from workerd.core.plural import plural
from workerd.doctor.users import unserved
from workerd.master.launchers import launchers_of_a_command
from workerd.master.pools.rollout import load_task_code


def add_arguments(parser: ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    file = find_catalog(args.config)
    problems: list[str] = []
    warnings: list[str] = []
    tasks: list[str] = []
    discovered: dict[str, str] = {}
    try:
        try:
            loader = Loader(file)
        except CatalogError as error:  # go on with what is sound, to report everything at once
            problems += error.problems
            loader = Loader(file, lenient=True)
        problems += unserved(loader.catalog)
        operators_group(loader.catalog)
        written = {
            name
            for name, task in loader.catalog.tasks.items()
            if task.call or task.command or task.builtin
        }
        with launchers_of_a_command(loader.catalog) as launchers:
            problems += check_files(loader.catalog.http)
            if loader.catalog.notify:
                from workerd.notify import check_destinations

                problems += check_destinations(loader.catalog)
            load_task_code(loader, launchers, warn=warnings.extend)
        tasks = list(offered_tasks(loader.catalog))
        discovered = {name: loader.catalog.tasks[name].call for name in sorted({*tasks} - written)}
    except CatalogError as error:
        problems += error.problems
    problems = sorted(dict.fromkeys(problems), key=_place)
    warnings = list(dict.fromkeys(warnings))
    if args.json:
        output.print_json(
            {
                "file": file,
                "tasks": tasks,
                "discovered": discovered,
                "problems": problems,
                "warnings": warnings,
            }
        )
        return CatalogError.exit_status if problems else 0
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    if problems:
        raise CatalogError(*problems)
    print(f"{file} is fine: {plural(len(tasks), 'task')}")
    width = max(map(len, discovered), default=0)
    for name, call in discovered.items():
        print(f"  discovered {name:{width}}  {call}")
    return 0


def _place(problem: str) -> tuple[str, int]:
    found = re.match(r"(.*?):(\d+): ", problem)
    return (found[1], int(found[2])) if found else ("", 0)
