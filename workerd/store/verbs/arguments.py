"""Read the arguments of verbs."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from workerd.core.errors import InvalidVerb, printable
from workerd.core.verbs import Verb

T = TypeVar("T")


def read(verbs: list[Verb], shape: type[T]) -> Iterator[tuple[Verb, T]]:
    """Each with its arguments. Those whose arguments have another shape are refused."""
    for verb in verbs:
        try:
            yield verb, msgspec.json.decode(verb.args or "null", type=shape)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            verb.refusal = InvalidVerb(printable(f"args: {error}"[:300]))
