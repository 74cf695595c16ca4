"""HTTP requests that reach only what the address rules permit.

aiohttp connects to exactly what its resolver returns, and to a literal address without asking it.
So names are judged in the resolver, and literals before each request, a redirect's too.
"""

import asyncio
import socket
import ssl
import string
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from workerd import __version__
from workerd.api.context import Fail
from workerd.builtins.addresses import AddressRules, refusal
from workerd.builtins.bodies import ACCEPTED_ENCODINGS
from workerd.core.errors import printable, quoted
from workerd.core.parsing.values import show_duration

MAX_REDIRECTS = 3
_LONGEST_HEADER = 128 << 10
_MOST_HEADERS = 512
_ANY_FAMILY = socket.AF_UNSPEC


def http_url(value: object) -> URL:
    """The messages leave the URL out, as it may hold a password."""
    try:
        url = _sendable(value.strip()) if isinstance(value, str) else URL()
    except ValueError as error:
        raise ValueError(f"is not a valid URL: {printable(str(error)[:200])}") from None
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("must be a URL that starts with http:// or https:// and a host")
    return url


def _sendable(text: str) -> URL:
    """With its path and query as given, since a signature may cover their very spelling.

    Only what a request line cannot hold is escaped: spaces, controls and all beyond ASCII.
    """
    usual, given = URL(text), URL(text, encoded=True)
    path, query = (
        quote(part, safe=string.punctuation, errors="surrogateescape")
        for part in (given.raw_path, given.raw_query_string)
    )
    if not usual.absolute:
        return usual
    site = str(usual.with_path("/")).removesuffix("/")
    return URL(f"{site}{path}?{query}" if query else f"{site}{path}", encoded=True)


class _Request(aiohttp.ClientRequest):
    """Treats the URL of a redirect as `http_url` treats the first."""

    def __init__(self, method: str, url: URL, **options: Any) -> None:
        try:
            url = _sendable(str(url))
        except ValueError:
            raise aiohttp.InvalidURL(url) from None
        super().__init__(method, url, **options)


class _CheckingResolver(aiohttp.ThreadedResolver):
    def __init__(self, rules: AddressRules) -> None:
        super().__init__()
        self._rules = rules

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if permitted := [one for one in found if self._permit(host, one["host"], port)]:
            return permitted
        raise Fail(refusal(host, port))

    async def check(self, url: URL, proxied: bool = False) -> None:
        host, port = url.raw_host or "", url.port or 0
        if ":" in host or host.replace(".", "").isdigit():
            addresses = [host]
        elif proxied and not self._rules.lists_name(host, port):
            # The proxy picks among the addresses, so every one has to pass.
            try:
                addresses = [one["host"] for one in await super().resolve(host, port, _ANY_FAMILY)]
            except OSError as error:
                raise ConnectionError(
                    f"cannot tell whether {quoted(host)} is public: {error.strerror}; "
                    "if only the proxy can resolve it, list it under outbound.allow"
                ) from None
        else:
            return
        if not all(self._permit(host, address, port) for address in addresses):
            raise Fail(refusal(host, port))

    def _permit(self, host: str, address: str, port: int) -> bool:
        try:
            return self._rules.permit(host, ip_address(address), port)
        except ValueError:  # an old spelling, such as 127.1
            return False


class Outbound:
    """One pool of connections, opened by the first request, and so after the fork."""

    def __init__(self, rules: AddressRules) -> None:
        self._rules = rules
        self._session: aiohttp.ClientSession | None = None

    async def _until_shutdown(self) -> AsyncIterator[aiohttp.ClientSession]:
        """A generator, because an event loop closes those when it ends."""
        self._resolver = _CheckingResolver(self._rules)
        tls = ssl.create_default_context()  # now, so that a task's SSL_CERT_FILE counts
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=self._resolver, ssl=tls, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # one job's cookies are not the next one's
            headers={"User-Agent": f"workerd/{__version__}", "Accept-Encoding": ACCEPTED_ENCODINGS},
            auto_decompress=False,
            request_class=_Request,
            requote_redirect_url=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
            max_headers=_MOST_HEADERS,
            timeout=aiohttp.ClientTimeout(),
        ) as session:
            yield session

    async def _ready_session(self) -> aiohttp.ClientSession:
        if self._session is None or self._session.closed:
            self._lifetime = self._until_shutdown()
            self._session = await anext(self._lifetime)
        # The loop may have stood still since the last job. Let it see which connections the
        # servers have closed, since a POST sent into one of them is not tried again.
        for _ in range(3):
            await asyncio.sleep(0)
        return self._session

    @asynccontextmanager
    async def request(
        self, method: str, url: URL, timeout: float, private: Collection[str] = (), **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """`timeout` also covers the caller's reading. `private` headers go to no other origin."""
        session = await self._ready_session()
        server = quoted(url.host_port_subcomponent, 300)

        async def send_if_permitted(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            if request.proxy:
                await self._resolver.check(request.proxy)
            await self._resolver.check(request.url, proxied=request.proxy is not None)
            if _origin(request.url) != _origin(url):
                for name in private:
                    request.headers.popall(name, None)
                request.headers["Host"] = request.url.host_port_subcomponent or ""
            return await send(request)

        try:
            async with (
                asyncio.timeout(timeout),
                session.request(
                    method,
                    url,
                    max_redirects=MAX_REDIRECTS + 1,
                    middlewares=[send_if_permitted],
                    **options,
                ) as response,
            ):
                yield response
        except TimeoutError:
            limit = show_duration(timeout)
            raise TimeoutError(f"{server} gave no whole answer within {limit}") from None
        except aiohttp.TooManyRedirects:
            raise Fail(f"{server} redirected more than {MAX_REDIRECTS} times") from None
        except aiohttp.RedirectClientError:
            raise Fail(f"{server} redirected to something other than an http(s) URL") from None
        except (aiohttp.InvalidURL, UnicodeError):
            raise Fail(f"the request to {server} involves a host name that is not valid") from None
        except aiohttp.ClientError as error:
            # The text of a response error holds the URL, or the proxy's, with any secret in it.
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
            raise ConnectionError(f"request to {server} failed: {printable(cause)}") from None


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port
