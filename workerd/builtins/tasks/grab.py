"""grab: fetch a URL, into the result or into a file."""

import base64
import os
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from aiohttp import ClientError, ClientResponse
from multidict import CIMultiDict

from workerd.api.context import Fail, current_job
from workerd.builtins import Run, Settings, folders
from workerd.builtins.addresses import AddressRules
from workerd.builtins.arguments import Arguments, Parser, as_text, text
from workerd.builtins.bodies import unpacked
from workerd.builtins.outbound import Outbound, http_url
from workerd.builtins.roots import Roots
from workerd.core.errors import printable, quoted
from workerd.core.jsontext import encode
from workerd.core.parsing import values

_TIMEOUT = 120
_MAX_FILE = 1 << 30
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# A wrong length would let one job's body pass for the next request on the connection.
_FRAMING = {"content-length", "transfer-encoding"}
_HARMLESS = {"accept", "accept-encoding", "accept-language", "content-type", "range", "user-agent"}


def _method(value: object) -> str:
    method = text(value).strip().upper()
    if not _TOKEN.fullmatch(method) or method == "CONNECT":
        raise ValueError(f"{quoted(value)} is not a method that grab sends, such as GET or POST")
    return method


def _header_value(value: object) -> str:
    line = as_text(value).strip()
    if isinstance(value, dict | list) or re.search(r"[\0-\x08\n-\x1f\x7f]", line):
        raise ValueError("a header's value must be one line of text")
    return line


def _headers(value: object) -> CIMultiDict[str]:
    if isinstance(value, dict):
        pairs = [(str(name), item) for name, item in value.items() if item is not None]
    else:
        lines = value if isinstance(value, list) else as_text(value).split("\n")
        if not all(isinstance(line, str) and (":" in line or not line.strip()) for line in lines):
            raise ValueError('must be a map, or a list of "Name: value" lines')
        pairs = [line.partition(":")[::2] for line in lines if line.strip()]
    headers: CIMultiDict[str] = CIMultiDict()
    for name, item in pairs:
        if not _TOKEN.fullmatch(name.strip()):
            raise ValueError(f"{quoted(name)} is not a header's name")
        if name.strip().lower() not in _FRAMING:
            headers.add(name.strip(), _header_value(item))
    return headers


def _proxy(value: object) -> object:
    address = text(value).strip()
    return http_url(address if "://" in address else f"http://{address}")


_PARSERS: dict[str, Parser] = {
    "url": http_url,
    "method": _method,
    "data": lambda value: value,
    "headers": _headers,
    "user_agent": _header_value,
    "proxy": _proxy,
    "timeout": values.positive_duration,
    "save_to": text,
    "max_size": values.size,
    "fail_on_error": values.boolean,
}


def prepare(task: Settings, catalog: Settings) -> Run:
    arguments = Arguments(task, _PARSERS, required=("url",))
    _check_secrets(arguments.fixed)
    roots = Roots(task, catalog, arguments.fixed)
    outbound = Outbound(AddressRules(catalog["outbound"]["allow"]))
    result_limit = catalog["limits"]["result"]

    async def grab(args: Any) -> dict[str, Any]:
        given = arguments.merged(args)
        _check_job_arguments(given, arguments.fixed)
        target = roots.resolve("save_to", given["save_to"]) if "save_to" in given else None
        if target and (os.path.isdir(target) or given["save_to"].endswith("/")):
            raise Fail(f"args.save_to: {quoted(given['save_to'], 300)} is a folder; name a file")
        max_size = given.get("max_size", _MAX_FILE)
        async with outbound.request(**_request(given)) as response:
            result = _describe(response)
            delivered = _is_delivered(response)
            must_deliver = given.get("fail_on_error", target is not None)
            if must_deliver and not delivered and response.status != HTTPStatus.NOT_MODIFIED:
                server = quoted(response.url.host_port_subcomponent, 300)
                answer = printable(f"{response.status} {response.reason or ''}"[:200]).strip()
                raise ConnectionError(f"{server} answered {answer}")
            if target and delivered:  # an error page replaces no good file
                return result | await _save(response, target, max_size)
            body = bytearray()
            if max_size <= result_limit:
                await _copy(response, body.extend, max_size, "args.max_size")
            else:
                await _copy(response, body.extend, result_limit, "limits.result; use save_to")
            return result | _body(body, response.charset)

    return grab


def _check_secrets(fixed: dict[str, Any]) -> None:
    for name in fixed.get("headers", ()):
        if "url" not in fixed and name.lower() not in {*_HARMLESS, "host"}:
            raise ValueError(
                f"args.headers: a job could send {name} to a server of its own; "
                'fix the url under "args" too'
            )


def _check_job_arguments(given: dict[str, Any], fixed: dict[str, Any]) -> None:
    """Refuse the arguments by which a job would get around what the catalog says."""
    if "proxy" in given and "proxy" not in fixed and fixed.keys() & {"url", "headers", "data"}:
        raise Fail(
            "args.proxy: a job's proxy would see the url, headers or data that the catalog fixes; "
            'fix the proxy under "args" too'
        )
    if "headers" not in fixed and "Host" in given.get("headers", ()):
        raise Fail(
            "args.headers: Host could select a site that outbound.allow does not list; "
            'only the catalog\'s "args" can give it'
        )
    if "max_size" not in fixed and given.get("max_size", 0) > _MAX_FILE:
        raise Fail('args.max_size: only the catalog\'s "args" can raise it above 1GB')


def _request(given: dict[str, Any]) -> dict[str, Any]:
    url, data = given["url"], given.get("data")
    method = given.get("method", "GET" if data is None else "POST")
    headers = CIMultiDict(given.get("headers", ()))
    if "user_agent" in given:
        headers.setdefault("User-Agent", given["user_agent"])
    if "Authorization" in headers and (url.user or url.password):
        raise Fail("args.url holds a login and args.headers an Authorization; give one of them")
    body = None
    if isinstance(data, dict) and method in ("GET", "HEAD"):
        url = url.extend_query(_fields(data))
    elif data is not None:
        is_form = isinstance(data, str | dict)
        kind = "application/x-www-form-urlencoded" if is_form else "application/json"
        kind = headers.setdefault("Content-Type", kind)
        as_fields = isinstance(data, dict) and "json" not in kind.lower()
        body = (urlencode(_fields(data)) if as_fields else as_text(data)).encode()
    return {
        "method": method,
        "url": url,
        "headers": headers,
        "private": [name for name in headers if name.lower() not in _HARMLESS],
        "data": body,
        "proxy": given.get("proxy"),
        "timeout": given.get("timeout", _TIMEOUT),
    }


def _fields(data: dict[str, Any]) -> list[tuple[str, str]]:
    fields = [
        (name, item)
        for name, value in data.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    for name, item in fields:
        if isinstance(item, dict | list):
            raise Fail(
                f"args.data: {quoted(name)} is nested, which a form field cannot be; "
                'to send JSON, add the header "Content-Type: application/json"'
            )
    return [(name, as_text(item)) for name, item in fields]


def _is_delivered(response: ClientResponse) -> bool:
    """Whether the body is what was asked for."""
    if response.status == HTTPStatus.PARTIAL_CONTENT:
        return "Range" in response.request_info.headers
    return response.status // 100 == 2


def _describe(response: ClientResponse) -> dict[str, Any]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        separator = "\n" if name == "set-cookie" else ", "  # a cookie's date holds a comma
        headers[name] = headers[name] + separator + value if name in headers else value
    return {"status": response.status, "url": str(response.url), "headers": headers}


async def _copy(
    response: ClientResponse, write: Callable[[bytes], object], limit: int, key: str
) -> int:
    job = current_job()
    total = None if "Content-Encoding" in response.headers else response.content_length
    size = 0
    async with aclosing(unpacked(response)) as chunks:
        async for chunk in chunks:
            size += len(chunk)
            if max(size, total or 0) > limit:
                most = values.show_size(limit)
                raise Fail(f"the body is larger than {most}, the limit set by {key}")
            write(chunk)
            job.progress(size, total)
    return size


async def _save(response: ClientResponse, path: str, limit: int) -> dict[str, Any]:
    parent_path, name = os.path.split(path)
    try:
        with (
            folders.opened(parent_path, create=True) as folder,
            folders.replacing(folder, name, 0o666) as file,
        ):
            size = await _copy(response, file.write, limit, "args.max_size")
    except ClientError:  # some are OSErrors too
        raise
    except OSError as error:
        raise OSError(folders.trouble("write", path, error)) from None
    return {"saved_to": path, "size": size}


def _body(body: bytearray, charset: str | None) -> dict[str, str]:
    with suppress(ValueError, LookupError):
        decoded = body.decode(charset or "utf-8")
        encode(decoded)  # a few codecs yield lone surrogates
        if "\0" not in decoded:
            return {"body": decoded}
    return {"body_base64": base64.b64encode(body).decode()}
