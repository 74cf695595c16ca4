"""Choose a benchmark's rows on the command line, and print them as the page has them."""

import argparse
from collections.abc import Collection, Iterable

_GOAL_COLUMNS = ("Goal", "Must be", "Met", "Earns its place")


def chosen(names: Collection[str], description: str) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(names))
    rows = parser.parse_args().rows
    if unknown := [row for row in rows if row not in names]:
        parser.error(f"no row {unknown[0]}; there are {', '.join(names)}")
    return rows


def table(heading: str, rows: Iterable[str]) -> str:
    rule = " | ".join("---" for _ in heading.split("|"))
    return "".join(map(_line, (heading, rule, *rows)))


def page_table(heading: str, rows: Iterable[str]) -> str:
    """As the manual has it, with no goals."""
    names = [name.strip() for name in heading.split("|")]

    def without_goals(row: str) -> str:
        cells = zip(names, row.split("|"), strict=False)
        return " | ".join(cell.strip() for name, cell in cells if name not in _GOAL_COLUMNS)

    return table(without_goals(heading), map(without_goals, rows))


def print_table(heading: str, rows: Iterable[str]) -> str:
    """Print each row as soon as it is measured, with its goal. Returns the manual's table."""
    print(table(heading, []), end="")
    measured = []
    for row in rows:
        print(_line(row), end="", flush=True)
        measured.append(row)
    return page_table(heading, measured)


def _line(cells: str) -> str:
    return f"| {cells.strip()} |\n"
