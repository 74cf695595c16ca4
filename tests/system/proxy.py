"""A loopback proxy before a test's own server, to add latency or to go silent."""

import contextlib
import queue
import socket
import threading
import time


class Link:
    """One client's connection."""

    def __init__(self, client, server, delay, on_request):
        self.sockets = (client, server)
        self.server_side_port = server.getsockname()[1]
        self.silent = False  # nothing more passes, not even that one side has closed
        self._delay = delay
        for source, target, hook in ((client, server, on_request), (server, client, None)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            chunks = queue.SimpleQueue()
            _in_thread(self._read, source, chunks, hook)
            _in_thread(self._write, target, chunks)

    def _read(self, source, chunks, hook):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if hook:
                    hook(self, data)
                chunks.put((time.monotonic() + self._delay, data))
        chunks.put((0, b""))

    def _write(self, target, chunks):
        with contextlib.suppress(OSError):
            while True:
                due, data = chunks.get()
                time.sleep(max(due - time.monotonic(), 0))
                if self.silent:
                    return
                if not data:
                    break
                target.sendall(data)
        self.close()

    def close(self):
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class Proxy:
    def __init__(self, server, round_trip=0.0):
        self.server = server
        self.links = []
        self.on_request = lambda link, data: None  # sees what a client sends, before it passes
        self.round_trip = round_trip  # for the connections that are yet to be made
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _in_thread(self._accept)

    def url_for(self, url):
        return url.replace(f":{self.server.port}/", f":{self.port}/")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self.server.port))
                except OSError:
                    client.close()
                    continue
                self.links.append(Link(client, server, self.round_trip / 2, self._pass_to_hook))

    def _pass_to_hook(self, link, data):
        self.on_request(link, data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for link in self.links:
            link.close()


def _in_thread(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
