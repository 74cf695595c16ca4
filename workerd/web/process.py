"""The web process: it serves on the master's socket until the master closes its channel."""

import asyncio
import contextlib
import gc
import logging
import marshal
import os
import pickle
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from setproctitle import setproctitle, setthreadtitle

from workerd.config.http import Tokens, load_certificate
from workerd.core.catalog import Catalog, Http
from workerd.linux import libc, lifeline
from workerd.operate import connect
from workerd.protocol import wire
from workerd.web.app import make_app
from workerd.web.backend import Backend
from workerd.web.link import Link

_GRACE = 0.4  # the master gives its children a second to exit


def main() -> None:
    descriptors = marshal.loads(sys.stdin.buffer.read())["descriptors"]
    channel = descriptors["channel"]
    server = descriptors["server"]
    lifeline.hold(descriptors["lifeline"])
    libc.drop_capabilities()
    setproctitle("workerd: web")
    setthreadtitle("workerd-web")
    sys.setswitchinterval(0.001)  # a search must not hold up the loop
    uvloop.run(_serve(socket.socket(fileno=channel), socket.socket(fileno=server)))


class _MastersLog(logging.Handler):
    def __init__(self, channel: asyncio.StreamWriter) -> None:
        super().__init__(logging.ERROR)
        self._channel = channel
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        # Anybody can send broken HTTP, and the message would quote it, token and all.
        if not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)):
            message = wire.message_for_master("fault", self.format(record)[-2000:])
            self._loop.call_soon_threadsafe(self._channel.write, message)


async def _settings_from(channel: asyncio.StreamReader) -> AsyncIterator[tuple[Catalog, Tokens]]:
    buffer = bytearray()
    with contextlib.suppress(ConnectionError):
        while data := await channel.read(1 << 16):
            buffer += data
            for body in wire.split_messages(buffer):
                yield pickle.loads(marshal.loads(body)[0])


async def _serve(channel: socket.socket, server: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    from_master, to_master = await asyncio.open_unix_connection(sock=channel)
    logging.root.addHandler(_MastersLog(to_master))
    loop.add_signal_handler(signal.SIGTERM, to_master.close)
    settings = _settings_from(from_master)
    first = await anext(settings, None)
    if first is None:
        return
    catalog, tokens = first
    _, link = await loop.create_unix_connection(Link, sock=connect(catalog.state))
    backend = Backend(link, catalog, tokens)
    tls = load_certificate(backend.http)
    runner = await _listen(backend, server, tls)
    gc.freeze()
    to_master.write(wire.message_for_master("serving", _url(backend.http)))

    async def follow_reloads() -> None:
        async for catalog, tokens in settings:
            backend.catalog, backend.tokens = catalog, tokens
            load_certificate(backend.http, tls)
            to_master.write(wire.message_for_master("serving", _url(backend.http)))

    coroutines = (follow_reloads(), link.lost.wait(), backend.history.record(link))
    tasks = list(map(asyncio.create_task, coroutines))
    ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in ended:
        task.result()  # raises if it failed
    link.end_waits()
    loop.call_later(_GRACE, link.close)
    await runner.cleanup()
    os._exit(0)  # a search in a thread is not worth waiting for


async def _listen(
    backend: Backend, server: socket.socket, tls: ssl.SSLContext | None
) -> web.AppRunner:
    client_timeout = backend.http.client_timeout
    if server.family != socket.AF_UNIX:  # drops a client that does not take its answer
        milliseconds = int(min(client_timeout, 86400) * 1000)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    runner = web.AppRunner(
        make_app(backend),
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=client_timeout,  # which is also the time for a request's head
        shutdown_timeout=_GRACE * 1.5,
    )
    await runner.setup()
    await web.SockSite(runner, server, ssl_context=tls, backlog=4096).start()
    return runner


def _url(http: Http) -> str:
    if http.listen.startswith("unix:"):
        return http.listen
    scheme = "https" if http.certificate else "http"
    return f"{scheme}://{http.listen}{http.prefix}/"
