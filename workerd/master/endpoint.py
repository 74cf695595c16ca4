"""The socket of `/metrics` and `/healthz`. Each request is served in a thread, off the loop."""

import socket
import threading
from collections.abc import Callable

from workerd.core.errors import WorkerdError
from workerd.master.loop import Loop
from workerd.master.metrics import Metrics

_MOST_CLIENTS = 16


def bind(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=1024)


def listen(address: str, key: str) -> socket.socket:
    try:
        return bind(address)
    except OSError as error:
        port = address.rpartition(":")[2]
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise WorkerdError(
            f"{key}: cannot listen on {address}: {cause}; stop what uses that port "
            f"(`ss -ltnp sport = {port}` names it), or set {key} to another"
        ) from None


class Endpoint:
    def __init__(
        self,
        loop: Loop,
        server: socket.socket,
        metrics: Metrics,
        health: Callable[[], dict[str, str]],
    ) -> None:
        self._server, self._metrics, self._health = server, metrics, health
        self._clients: dict[socket.socket, None] = {}
        server.setblocking(False)
        loop.watch(server.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            client, _ = self._server.accept()
            if len(self._clients) >= _MOST_CLIENTS:  # idle clients must not keep Prometheus out
                oldest = next(iter(self._clients.copy()))
                self._clients.pop(oldest, None)
                oldest.shutdown(socket.SHUT_RDWR)
        except OSError:
            return
        self._clients[client] = None
        threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        from workerd.master import exporter  # slow to import, and not every daemon is scraped

        try:
            with client:
                client.settimeout(10)
                exporter.serve(client, self._metrics, self._health)
        except OSError:
            pass
        finally:
            self._clients.pop(client, None)
