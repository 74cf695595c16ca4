"""The listening end of systemd's notify socket."""

import os
import socket
import threading


class ServiceManager:
    def __init__(self):
        name = f"workerd-{os.urandom(8).hex()}"
        self.env = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "600000"}
        self.heard = []  # lines
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"\0{name}")
        self._thread = threading.Thread(target=self._listen)
        self._thread.start()

    def _listen(self):
        while message := self._socket.recv(4096):
            self.heard.extend(message.decode().splitlines())

    def close(self):
        self._socket.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._socket.close()
