"""The query parameters that several endpoints share."""

from typing import Annotated

from msgspec import Struct

from workerd.core.parsing import values
from workerd.web.endpoint import Parameter

LONGEST_WAIT = 600


class Wait(Struct):
    wait: Annotated[
        float,
        Parameter(
            lambda text: min(values.duration(text), LONGEST_WAIT),
            {"type": "string", "pattern": "^[0-9]{1,3}(ms|s|m)?$", "examples": ["30s"]},
            "How long to wait for the job to end; over 10 minutes counts as 10",
        ),
    ] = 0
