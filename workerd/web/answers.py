"""Responses: JSON, and errors as application/problem+json."""

from http import HTTPStatus

from aiohttp import web
from msgspec import Struct
from msgspec.json import encode

PROBLEM_TYPE = "application/problem+json"
_GUARDS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_JSON = {**_GUARDS, "Content-Type": "application/json"}
_TEXT = {**_GUARDS, "Content-Type": "text/plain; charset=utf-8"}


class Problem(Struct, kw_only=True):
    """What went wrong, as RFC 9457 has it."""

    title: str
    status: int
    detail: str


class Refusal(Exception):
    def __init__(
        self, status: int, detail: str, headers: dict[str, str] | None = None, **members: object
    ) -> None:
        self.status = status
        self.detail = detail
        self.headers = headers
        self.members = members

    def response(self) -> web.Response:
        problem = {"title": HTTPStatus(self.status).phrase, "status": self.status}
        return web.Response(
            body=encode(problem | {"detail": self.detail} | self.members),
            status=self.status,
            headers={**_GUARDS, "Content-Type": PROBLEM_TYPE, **(self.headers or {})},
        )


def json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, headers=_JSON)


def text(value: str) -> web.Response:
    return web.Response(body=value.encode(), headers=_TEXT)
