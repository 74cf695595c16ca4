"""Check permissions, file systems, limits, ports and PostgreSQL, and print each finding's fix."""

from argparse import ArgumentParser, Namespace

from workerd.cli import output
from workerd.cli.locate import running_catalog_of


def add_arguments(parser: ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    from rich.text import Text

    from workerd.doctor import examine

    checks = examine(running_catalog_of(args))
    rows: list[tuple[object, ...]] = []
    for name, findings in checks.items():
        if not findings:
            rows.append(("ok", name, ""))
        for finding in findings:
            level = Text(finding.level, "red" if finding.level == "problem" else "yellow")
            rows += [(level, name, finding.message), ("", "", f"fix: {finding.fix}")]
    if args.json:
        output.print_json(checks)
    else:
        output.show(output.table(("", "", ""), rows))
    return int(any(each.level == "problem" for found in checks.values() for each in found))
