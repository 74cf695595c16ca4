"""An endpoint: the one definition that routing, access, parsing and the OpenAPI document share."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_type_hints

from aiohttp import web
from msgspec import Struct

from workerd.config.http import Right, Tokens, digest
from workerd.core.errors import printable, unknown
from workerd.store.jobs.privacy import READS_ALL
from workerd.web.answers import Refusal
from workerd.web.backend import Backend

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[web.Response]])


class Parameter(NamedTuple):
    """The annotation of a field of a query."""

    parse: Callable[[str], object]
    schema: dict[str, object]
    description: str


class NoQuery(Struct):
    pass


class Endpoint(NamedTuple):
    method: str
    path: str
    right: Right | None  # None admits any token
    answers: dict[int, Any]  # the type of the body, by status
    query: type[Struct]
    handler: Callable[[Backend, web.Request, Any], Awaitable[web.Response]]


ENDPOINTS: list[Endpoint] = []


def endpoint(
    route: str, right: Right | None, answers: dict[int, Any]
) -> Callable[[Handler], Handler]:
    """The handler's docstring describes it, and the type of its `query` gives its parameters."""

    def register(handler: Handler) -> Handler:
        method, path = route.split()
        query = handler.__annotations__["query"]
        ENDPOINTS.append(Endpoint(method, path, right, answers, query, handler))
        return handler

    return register


@cache
def parameters_of(query: type[Struct]) -> dict[str, Parameter]:
    hints = get_type_hints(query, include_extras=True)
    return {name: hints[name].__metadata__[0] for name in query.__struct_fields__}


def parse_query(query: type[Struct], request: web.Request) -> Struct:
    """A misspelt filter is refused: passed over, it would widen a retry or a cancel."""
    if not request.rel_url.raw_query_string:
        return query()
    parameters = parameters_of(query)
    given: dict[str, object] = {}
    for name, value in request.query.items():
        if name not in parameters:
            raise Refusal(400, unknown("parameter", name, parameters))
        if name in given:
            raise Refusal(400, f"{name}: it is given twice; remove one")
        try:
            if not value.strip():
                raise ValueError("it is empty; give a value or leave it out")
            given[name] = parameters[name].parse(value)
        except ValueError as error:
            raise Refusal(400, printable(f"{name}: {error}")) from None
    return query(**given)


def job_id_of(request: web.Request) -> str:
    """Browsers drop `.` and `..` from a path, so a `~`, which no id has, may come first."""
    return request.match_info["id"].removeprefix("~")


def sender_of(request: web.Request, tokens: Tokens) -> str | None:
    """Names the token as the owner of what it submits; None for one that may act on everything."""
    token = digest(request.headers["Authorization"].partition(" ")[2].strip())
    rights = tokens.get(token, frozenset())
    if "operate" in rights:
        return None
    name = f"token {token[:8].hex()}"
    return READS_ALL + name if "read" in rights else name


def lack_of_right(rights: frozenset[Right]) -> Refusal:
    return Refusal(403, f"this token may only {' and '.join(sorted(rights))}")


def rights_of(request: web.Request, tokens: Tokens) -> frozenset[Right]:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        detail = "send the header `Authorization: Bearer TOKEN`, with a token of http.token_file"
    elif rights := tokens.get(digest(token.strip())):
        return rights
    else:
        detail = "this token is not in http.token_file; a new one counts after `workerd reload`"
    raise Refusal(401, detail, {"WWW-Authenticate": 'Bearer realm="workerd"'})
