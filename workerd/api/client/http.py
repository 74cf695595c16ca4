"""Reach a daemon through its HTTP API. Every job has an id, so a request is safe to repeat."""

from __future__ import annotations

import http.client
import json
import random
import socket
import ssl
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from workerd.api.client.errors import Rejected, Unreachable
from workerd.api.client.route import Route
from workerd.core.errors import UsageError, WorkerdError, printable

if TYPE_CHECKING:
    from workerd.api.client.batch import Batch
    from workerd.api.client.route import Record

_TRY_AGAIN = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT = 25.0  # under the read timeout of common proxies
_ANSWER_TIMEOUT = 30.0


class Http(Route):
    longest_pause = 0.5

    def __init__(self, url: str, token: str, tls: ssl.SSLContext | None, retry_for: float) -> None:
        self._url = urlsplit(url)
        is_http = self._url.scheme in ("http", "https") and self._url.hostname
        if not (is_http or self._url.scheme == "unix") or self._url.username:
            raise UsageError("url must be http://HOST:PORT, https://HOST or unix:PATH")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError("url needs a token: one of those in the catalog's http.token_file")
        self._url_text = url
        self._prefix = self._url.path.rstrip("/") if is_http else ""
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-ndjson"}
        self._tls = tls or (ssl.create_default_context() if self._url.scheme == "https" else None)
        self._retry_for = retry_for

    def send(self, batch: Batch) -> Route:
        try:
            status, answer = self._ask("POST", "/jobs", batch.data())
        except Unreachable as error:
            error.add_note(f"They may have been stored all the same; the first id: {batch.ids[0]}")
            raise
        if status == 422 and answer.get("rejected"):
            raise Rejected(answer["rejected"], [id for id in answer.get("ids", ()) if id])
        if status != 202:
            raise self._refusal(status, answer)
        return self

    def record(self, id: str) -> Record | None:
        return self._get(id, 0, float("inf"))

    def wait(self, id: str, deadline: float) -> Record | None:
        pauses = self.pauses()
        while True:
            left = max(deadline - time.monotonic(), 0)
            record = self._get(id, min(left, _LONGEST_WAIT), deadline)
            if record and record["finished_at"]:
                return record
            if (left := deadline - time.monotonic()) <= 0:
                return None
            if record is None:
                raise WorkerdError(
                    f"{self._url_text} has no job {id}; it may be past its retention"
                )
            time.sleep(min(next(pauses), left))

    def _get(self, id: str, seconds: float, deadline: float) -> Record | None:
        query = f"?wait={seconds:.3f}" if seconds else ""
        path = f"/jobs/{quote(id, safe='')}{query}"
        status, answer = self._ask("GET", path, None, seconds, deadline)
        if status == 403:
            raise WorkerdError(
                f"job {id} goes on, but {self._url_text} will not tell this token about it; "
                "add `read` to its line in http.token_file"
            )
        if status not in (200, 404):
            raise self._refusal(status, answer)
        return answer if status == 200 else None

    def _ask(
        self,
        method: str,
        path: str,
        body: bytes | None,
        seconds: float = 0,
        deadline: float = float("inf"),
    ) -> tuple[int, dict[str, Any]]:
        give_up_at, pause = None, 0.05
        while True:
            time_to_answer = max(min(_ANSWER_TIMEOUT, deadline - time.monotonic() - seconds), 1)
            try:
                status, answer = self._exchange(method, path, body, seconds + time_to_answer)
                if status not in _TRY_AGAIN:
                    return status, answer
                problem = _describe(status, answer)
            except ssl.SSLCertVerificationError as error:
                raise Unreachable(
                    f"{self._url_text}: {error}; pass its authority as tls="
                ) from None
            except (OSError, http.client.HTTPException) as error:
                problem = str(error) or type(error).__name__
            give_up_at = give_up_at or min(time.monotonic() + self._retry_for, deadline)
            if (left := give_up_at - time.monotonic()) <= 0:
                raise Unreachable(f"{self._url_text} cannot be reached: {problem}")
            time.sleep(min(pause * random.uniform(0.5, 1), left))
            pause = min(pause * 2, 2)

    def _exchange(
        self, method: str, path: str, body: bytes | None, timeout: float
    ) -> tuple[int, dict[str, Any]]:
        """A connection for each request, so that threads and forks share none."""
        url = self._url
        connection = (
            http.client.HTTPSConnection(url.netloc, timeout=timeout, context=self._tls)
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc or "localhost", timeout=timeout)
        )
        try:
            if url.scheme == "unix":
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(timeout)
                connection.sock.connect(url.path)
            else:
                connection.connect()
            try:  # noqa: SIM105
                connection.request(method, self._prefix + path, body, self._headers)
            except ConnectionError:  # a refusal may come before the body is through
                pass
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        is_json = response.headers.get_content_subtype().endswith("json")
        if not is_json and response.status in (200, 202, 404):
            raise WorkerdError(f"{self._url_text} is not workerd's API; check its port and path")
        return response.status, json.loads(data) if is_json else {}

    def _refusal(self, status: int, answer: dict[str, Any]) -> WorkerdError:
        return WorkerdError(f"{self._url_text} refused: {_describe(status, answer)}")


def _describe(status: int, answer: dict[str, Any]) -> str:
    detail = answer.get("detail") or http.client.responses.get(status, "")
    return printable(f"HTTP {status}: {detail}")
