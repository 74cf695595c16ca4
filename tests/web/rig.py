"""Talk to a real daemon's HTTP API."""

import http.client
import json
from typing import NamedTuple

from tests.rig import free_port

TOKEN, SUBMIT_TOKEN, READ_TOKEN = (f"{kind}-0123456789abcdef" for kind in ("all", "put", "get"))


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Api:
    """Adds `http:` to every catalog that `site` writes."""

    def __init__(self, site, **settings):
        self.site, self.port = site, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.token_file = site.folder / "token"
        self.token_file.write_text(f"{TOKEN}\n{SUBMIT_TOKEN} submit\n{READ_TOKEN} read\n")
        self.settings = {"listen": f"127.0.0.1:{self.port}", "token_file": "token", **settings}
        site.base["http"] = self.settings

    def start(self, *args, **settings):
        self.site.start(*args, **settings)
        return self

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def send(self, method, path, body=None, token=TOKEN, headers=None, connection=None):
        """Send a request, and return the connection that its answer will come on."""
        connection = connection or self.connect()
        if isinstance(body, dict | list):
            body = json.dumps(body)
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, path, body, {**authorization, **(headers or {})})
        return connection

    def get(self, path, **options):
        return answer_on(self.send("GET", path, **options))

    def post(self, path, body=None, **options):
        return answer_on(self.send("POST", path, body, **options))


def answer_on(connection):
    response = connection.getresponse()
    answer = Answer(response.status, response.headers, response.read().decode())
    connection.close()
    return answer


def problem(answer, status):
    """The detail of an error that must have this status."""
    assert (answer.status, answer.json["status"]) == (status, status), answer.text
    assert answer.headers["Content-Type"] == "application/problem+json"
    return answer.json["detail"]
