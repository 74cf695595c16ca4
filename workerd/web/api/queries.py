"""The query parameters that several endpoints share."""

from typing import Annotated

from msgspec import Struct

from workerd.core.parsing import values
from workerd.web.endpoint import Parameter

LONGEST_WAIT = 600
_LONGEST_TEXT = 500
TEXT: dict[str, object] = {"type": "string", "pattern": r"\S", "maxLength": _LONGEST_TEXT}


def short_text(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"it is over {_LONGEST_TEXT} characters")
    return text


def wait_parameter(what: str) -> Parameter:
    return Parameter(
        lambda text: min(values.duration(text), LONGEST_WAIT),
        {"type": "string", "pattern": "^[0-9]{1,3}(ms|s|m)?$", "examples": ["30s"]},
        f"How long to wait for {what}; over 10 minutes counts as 10",
    )


class Wait(Struct):
    wait: Annotated[float, wait_parameter("the job to end")] = 0
