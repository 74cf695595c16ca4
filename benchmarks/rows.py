"""Choose a benchmark's rows on the command line, and print them as the page has them."""

import argparse
from collections.abc import Collection, Iterable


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


def print_table(heading: str, rows: Iterable[str]) -> str:
    """Print each row as soon as it is measured. Returns the whole table."""
    text = table(heading, [])
    print(text, end="")
    for line in map(_line, rows):
        print(line, end="", flush=True)
        text += line
    return text


def _line(cells: str) -> str:
    return f"| {cells.strip()} |\n"
