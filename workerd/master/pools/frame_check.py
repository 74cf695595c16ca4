"""A closer look at the frames of a worker that runs as another user.

The master stores a result, a time or a step as it comes, and a forged one could make a record that
cannot be read. Other workers are spared the cost, since they could write to the store themselves.
"""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from workerd.core.catalog import Limits
from workerd.core.ids import check_step_name
from workerd.protocol import wire
from workerd.store.jobs.steps import StepRequest

_MOST_SECONDS = 1e10  # three centuries, which can still be added to a date
_Seconds = Annotated[float, Meta(ge=0, le=_MOST_SECONDS)]


class _Progress(Struct):
    done: Any
    total: Any
    message: Any


_check_json = Decoder(Raw).decode
_check_progress = Decoder(_Progress).decode
_read_step = Decoder(tuple[int, StepRequest]).decode
_read_ending = Decoder(tuple[Raw, Raw, _Seconds | None, str | None]).decode


def most_parts(limits: Limits) -> int:
    """Of one body. JSON that is sent as text inside JSON may be twice as long."""
    return 3 * max(limits.job, limits.result, limits.gathered, 1 << 20) // wire.MAX_BODY


def check_frame(kind: int, body: bytes, started: float, ended: float) -> None:
    """Raises ValueError for what no worker of workerd's would send."""
    if not (0 <= started <= _MOST_SECONDS and 0 <= ended <= _MOST_SECONDS):
        raise ValueError("these are no times")
    if kind == wire.CHECKPOINT or (kind == wire.SUCCEEDED and body):
        _check_json(body)
    elif kind == wire.PROGRESS:
        _check_progress(body)
    elif kind in (wire.FAILED, wire.YIELDED) and body:
        *_, next_args = _read_ending(body)
        if next_args is not None:
            _check_json(next_args)
    elif kind == wire.STEP:
        _check_step(_read_step(body)[1])


def _check_step(request: StepRequest) -> None:
    _check_json(request.data)
    if request.action != "read":
        check_step_name(request.name)
    if (request.seconds or 0) > _MOST_SECONDS:
        raise ValueError("this is no duration")
