"""Validate the catalog, import each callable and find each command."""

import re
from argparse import ArgumentParser, Namespace

from workerd.account import become_user
from workerd.cli import output
from workerd.config.find import find_catalog
from workerd.config.http import check_files
from workerd.config.load import Loader
from workerd.core.catalog import CALLBACK_TASK
from workerd.core.errors import CatalogError
from workerd.master.pools.template import load_task_code


def add_arguments(parser: ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    file, problems, tasks = find_catalog(args.config), list[str](), list[str]()
    try:
        try:
            loader = Loader(file)
        except CatalogError as error:  # go on with what is sound, to report everything at once
            problems += error.problems
            loader = Loader(file, lenient=True)
        become_user(loader.catalog, make_folders=False)
        problems += check_files(loader.catalog.http)
        load_task_code(loader)
        tasks = [name for name in loader.catalog.tasks if name != CALLBACK_TASK]
    except CatalogError as error:
        problems += error.problems
    problems = sorted(dict.fromkeys(problems), key=_place)
    if args.json:
        output.print_json({"file": file, "tasks": tasks, "problems": problems})
        return CatalogError.exit_status if problems else 0
    if problems:
        raise CatalogError(*problems)
    print(f"{file} is fine: {len(tasks)} task{'s' * (len(tasks) != 1)}")
    return 0


def _place(problem: str) -> tuple[str, int]:
    found = re.match(r"(.*?):(\d+): ", problem)
    return (found[1], int(found[2])) if found else ("", 0)
