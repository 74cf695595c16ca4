"""Use a small site as its visitor would."""

import contextlib
import re
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from tests.rig import until


@contextlib.contextmanager
def serving(command, port, **options):
    with subprocess.Popen(list(map(str, command)), **options) as server:

        def listens():
            assert server.poll() is None
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", port))

        try:
            until(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


class Visitor:
    def __init__(self):
        self._opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())

    def get(self, url, data=None):
        """The status, the page, and where redirects led."""
        try:
            answer = self._opener.open(url, data, timeout=30)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode(), answer.url

    def press_button(self, url):
        fields = re.findall(r'name="(\w+)" value="(\w+)"', self.get(url)[1])
        status, page, url = self.get(url, urllib.parse.urlencode(fields).encode())
        assert status == 200, page
        return page, url

    def watch(self, url, ending):
        """Reload until the page shows `ending`. Returns the values that its progress bar had."""
        values = []

        def ended():
            status, page, _ = self.get(url)
            assert status == 200, page
            values.extend(map(int, re.findall(r'<progress value="(\d+)" max="10"', page)))
            return ending in page

        until(ended, what=ending)
        return values
