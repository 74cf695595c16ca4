"""The socket of `/metrics` and `/healthz`. Each request is served in a thread, off the loop."""

import contextlib
import socket
import threading
from collections.abc import Callable

from workerd.core.errors import WorkerdError
from workerd.linux.listening import bind, cause_of
from workerd.master.loop import Loop
from workerd.master.monitoring.metrics import Metrics

_MOST_CLIENTS = 16


def listen(address: str, key: str) -> socket.socket:
    try:
        return bind(address)
    except OSError as error:
        port = address.rpartition(":")[2]
        raise WorkerdError(
            f"{key}: cannot listen on {address}: {cause_of(error)}; stop what uses that port "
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
        self._metrics = metrics
        self._health = health
        self._clients: dict[socket.socket, None] = {}
        loop.accept(server, self._admit)

    def _admit(self, client: socket.socket) -> None:
        clients = list(self._clients)
        if len(clients) >= _MOST_CLIENTS:  # idle clients must not keep Prometheus out
            self._clients.pop(clients[0], None)
            with contextlib.suppress(OSError):  # it has just left
                clients[0].shutdown(socket.SHUT_RDWR)
        self._clients[client] = None
        try:
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()
        except RuntimeError:  # at a limit such as TasksMax, only this scrape is lost
            del self._clients[client]
            client.close()

    def _serve(self, client: socket.socket) -> None:
        from workerd.master.monitoring import exporter

        try:
            with client:
                client.settimeout(10)
                exporter.serve(client, self._metrics, self._health)
        except OSError:
            pass
        finally:
            self._clients.pop(client, None)
