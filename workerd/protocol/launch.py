"""The command line that runs one of workerd's modules in a fresh Python."""

import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# Not every build of Python can ask that of posix_spawn.
_LEAD_A_SESSION = "os.getsid(0) == os.getpid() or os.setsid()"


def python_command(module: str, python: str = "", ignore_environment: bool = False) -> list[str]:
    """Runs the module's `main`. An app's `python` gets workerd, but none of workerd's libraries."""
    if python:
        find_workerd = f"sys.path.insert(0, {f'{_PACKAGE}/protocol/import_path'!r})"
    else:
        find_workerd = f"sys.path.append({os.path.dirname(_PACKAGE)!r})"
    code = f"import os, sys; {_LEAD_A_SESSION}; {find_workerd}; from {module} import main; main()"
    options = ["-PE" if ignore_environment else "-P"]
    if python and (msgspec := sys.modules.get("msgspec")):  # for typed tasks, if the app has none
        options.append(f"-Xworkerd_libraries={os.path.dirname(msgspec.__path__[0])}")
    return [python or sys.executable, *options, "-c", code.ljust(256)]  # room for a title
