"""Print docs/reference.md, from the catalog's model, a job's fields, the command and a scrape."""

import argparse
import tempfile
from contextlib import closing
from typing import Annotated, Literal, get_args, get_origin

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from tests.rig import Site
from workerd.cli import build_parser
from workerd.config.nodes import describes
from workerd.core.catalog import PATH, Catalog
from workerd.core.parsing import values
from workerd.core.request import Request

KINDS = {
    values.duration: "duration",
    values.positive_duration: "duration",
    values.size: "size",
    values.rate: "rate",
    values.address: "address",
    values.umask: "umask",
    PATH: "path",
    int: "integer",
    bool: "boolean",
    str: "text",
}


def table(title, headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in cells)


def struct_in(hint):
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        return hint
    return next(filter(None, map(struct_in, get_args(hint))), None)


def kind_of(hint):
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return next((KINDS[mark] for mark in inner[1:] if mark in KINDS), kind_of(inner[0]))
    if origin is Literal:
        return ", ".join(f"`{word}`" for word in inner if word)
    if origin is list:
        return f"{kind_of(inner[0])} list"
    return kind_of(inner[0]) if inner and origin is not dict else KINDS.get(hint, "map")


def default_of(field, kind):
    value = field.default
    if field.required:
        return "required"
    if value in (msgspec.NODEFAULT, None, ""):
        return ""
    if kind == "umask":
        value = f"{value:03o}"
    if kind in ("duration", "size") and value:
        value = {"duration": values.show_duration, "size": values.show_size}[kind](value)
    return f"`{str(value).lower() if kind == 'boolean' else value}`"


def catalog_tables(struct, key=""):
    rows, below = [], []
    for field in msgspec.structs.fields(struct):
        hint = struct.__annotations__[field.name]
        if text := describes(hint):
            rows.append([f"`{field.name}`", kind_of(hint), default_of(field, kind_of(hint)), text])
            if (inner := struct_in(hint)) and field.name != "defaults":  # it has a task's keys
                by_name = ".NAME" * (get_origin(get_args(hint)[0]) is dict)
                below += catalog_tables(inner, f"{key}.{field.name}{by_name}".lstrip("."))
    title = f"### {key}" if key else "## Catalog keys"
    return [table(title, ["key", "type", "default", "meaning"], rows), *below]


def field_table():
    rows = [[f"`{name}`", describes(hint)] for name, hint in Request.__annotations__.items()]
    return table("## Job fields", ["field", "meaning"], rows)


def option_row(action):
    words = [", ".join(action.option_strings)]
    if action.nargs != 0:
        choices = action.choices and "|".join(map(str, action.choices))
        words.append(action.metavar or choices or action.dest.upper())
    many = "..." * (action.nargs in ("*", "+"))
    return [f"`{' '.join(words).strip()}{many}`", (action.help or "") % vars(action)]


def command_tables():
    [commands] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    yield "## Commands\n\nEach also takes `-c FILE` and `--help`.\n"
    for name, parser in commands.choices.items():
        title = f"### workerd {name}\n\n{parser.description.strip()}"
        rows = [option_row(each) for each in parser._actions if each.dest not in ("help", "config")]
        yield table(title, ["argument", "meaning"], rows) if rows else f"{title}\n"


def metric_table():
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
        site.start(workers=1, schedules={"yearly": {"task": "echo", "cron": "@yearly"}})
        families = list(text_string_to_metric_families(site.get("/metrics")[1]))
    rows = []
    for family in families:
        if family.name.startswith("workerd_"):
            labels = {label for sample in family.samples for label in sample.labels} - {"le"}
            name = f"`{family.name}{'_total' * (family.type == 'counter')}`"
            labels = ", ".join(f"`{label}`" for label in sorted(labels))
            rows.append([name, family.type, labels, family.documentation])
    return table("## Metrics", ["name", "type", "labels", "meaning"], sorted(rows))


def page():
    opening = (
        "# Reference\n\nEvery [catalog key](#catalog-keys), [job field](#job-fields), "
        "[command](#commands) and [metric](#metrics).\n"
        "`make docs` writes this page from the code.\n"
    )
    parts = [*catalog_tables(Catalog), field_table(), *command_tables(), metric_table()]
    return "\n".join([opening, *parts])


if __name__ == "__main__":
    print(page(), end="")
