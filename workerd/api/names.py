"""The name of a task that is given none. The submitter and the worker must come to the same one."""

from workerd.core.errors import UsageError

_FULL: set[str] = set()  # the packages whose tasks have full names; "" stands for all
_SHORT: set[str] = set()  # the modules that have a task with a short name


def use_full_names(*packages: str) -> None:
    """Name the tasks of these packages, or of all, as `shop.mail.send` in place of `send`.

    Call it before they are declared, in code that both submitters and workers import.
    """
    chosen = set(packages or [""])
    if early := [module for module in _SHORT if _lies_in(module, chosen)]:
        raise UsageError(
            f"use_full_names() comes after the tasks of {min(early)}, which have short names by "
            "now; call it first, in the package's __init__.py or in Django's settings"
        )
    _FULL.update(chosen)


def default_name(module: str, short: str) -> str:
    if _lies_in(module, _FULL):
        return f"{module}.{short}"
    _SHORT.add(module)
    return short


def _lies_in(module: str, packages: set[str]) -> bool:
    return any(not each or f"{module}.".startswith(f"{each}.") for each in packages)
