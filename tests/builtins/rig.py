"""Runs a built-in as a worker does, and serves HTTP on loopback for it to talk to."""

import asyncio
import contextvars
import inspect
import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import msgspec

from workerd import builtins
from workerd.api.context import CURRENT, RunningJob
from workerd.core.catalog import Catalog, Limits, Outbound, Task
from workerd.core.jsontext import Omitted, encode


class Bench:
    """Stands for a worker: one event loop, which runs only while a job does."""

    spool = ""

    def __init__(self, folder):
        self.folder = folder
        self.reports = []
        self.on_progress = lambda: None
        self._runner = asyncio.Runner()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.close()

    def progress(self, seq, report):
        self.reports.append(json.loads(report))
        self.on_progress()

    def task(self, builtin, *, allow=(), secret_file="", limit=1 << 24, roots=(), **fields):
        task = Task(builtin=builtin, roots=[str(root) for root in roots], **fields)
        catalog = Catalog(
            folder=str(self.folder),
            outbound=Outbound(allow=list(allow), secret_file=str(secret_file)),
            limits=Limits(result=limit),
        )
        run = builtins.prepare(msgspec.to_builtins(task), msgspec.to_builtins(catalog))

        def job(args=None, id="job-1"):
            context = contextvars.copy_context()
            context.run(CURRENT.set, RunningJob(self, 1, id, builtin, 1, None))
            args = json.loads(json.dumps(args, default=str))
            if inspect.iscoroutinefunction(run):
                return json.loads(encode(self._runner.run(run(args), context=context)))
            result = context.run(run, args)
            return result if isinstance(result, Omitted) else json.loads(encode(result))

        return job


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def answer(self, status=200, body=b"", headers=()):
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.requests.append(seen)
        route = self.server.routes.get(self.path, (200, b"ok"))
        with suppress(OSError):
            route(self) if callable(route) else self.answer(*route)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """`routes` maps a path to (status, body, headers), or to a function of the handler."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.routes, self.requests, self.connections = {}, [], []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def redirect(self, path, to, status=302):
        self.routes[path] = (status, b"", [("Location", to)])

    def hang_up(self):
        for connection in self.connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.hang_up()
        self.server_close()
