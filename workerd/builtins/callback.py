"""The sender of callbacks: one try at POSTing an ended job's record. The daemon retries it."""

from __future__ import annotations

import base64
import hashlib
import hmac
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from workerd.api.context import Fail, Retry, current_job
from workerd.builtins import Run, Settings
from workerd.builtins.addresses import AddressRules
from workerd.builtins.arguments import as_text
from workerd.core.jsontext import encode
from workerd.core.parsing.waits import seconds_until

if TYPE_CHECKING:
    from workerd.builtins.outbound import Outbound

TIMEOUT = 30.0
_GONE = 410
_LONGEST_WAIT = 86400
_ANSWER_READ = 1 << 20
_KEY_PREFIX = "whsec_"


def prepare(task: Settings, catalog: Settings) -> Run:
    rules = AddressRules(catalog["outbound"]["allow"])

    @cache
    def connections() -> Outbound:
        from workerd.builtins.outbound import Outbound

        return Outbound(rules)

    async def callback(args: dict[str, Any]) -> dict[str, int]:
        # aiohttp loads here, so that a daemon which sends no callback never pays for it.
        from workerd.builtins.outbound import http_url

        try:
            url = http_url(args["url"])
        except ValueError as error:
            raise Fail(f"callback: {error}") from None
        record = args["record"]
        if args.get("format") == "form":
            kind = "application/x-www-form-urlencoded"
            body = urlencode(_form(record, args.get("grab", False))).encode()
        else:
            kind, body = "application/json", encode(record).encode()
        keys = _read_keys(catalog["outbound"]["secret_file"])
        headers = {"Content-Type": kind, **_signed(keys, _message_id(record), body)}
        async with connections().request(
            "POST", url, TIMEOUT, data=body, headers=headers, allow_redirects=False
        ) as response:
            # Hanging up on a PHP page that has begun to answer would stop it halfway.
            with suppress(EOFError):
                await response.content.readexactly(_ANSWER_READ)
        _check_answer(response.status, response.headers.get("Retry-After"))
        return {"status": response.status}

    return callback


def _form(record: dict[str, Any], is_grab: bool) -> dict[str, str | bytes]:
    result = record.get("result")
    fields: dict[str, str | bytes] = {
        "msg_id": str(record["id"]),
        "state": record["state"],
        "result": "" if result is None else as_text(result),
    }
    if is_grab and isinstance(result, dict):
        fields |= {"url": result["url"], "status": str(result["status"])}
        if "body" in result:
            fields["result"] = result["body"]
        elif "body_base64" in result:
            fields["result"] = base64.b64decode(result["body_base64"])
    elif is_grab:
        args = record.get("args")
        url = args.get("url") if isinstance(args, dict) else args
        fields["url"] = url if isinstance(url, str) else ""
    if reason := record.get("result_omitted"):
        del fields["result"]  # an empty one would pass for the job's own
        fields["result_omitted"] = reason
    if record.get("error"):
        fields["error"] = record["error"]["message"]
    return fields


def _message_id(record: dict[str, Any]) -> str:
    """The same on each try, new when a job ends again, and free of the scheme's separator, `.`."""
    ending = f"{current_job().id} {record.get('finished_at')}"
    return f"msg_{hashlib.sha256(ending.encode()).hexdigest()[:32]}"


def _read_keys(path: str) -> list[bytes]:
    """One key a line, so that an old and a new one can both sign during a change."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            keys = [_key(line.strip()) for line in file if line.strip()]
    except OSError as error:
        raise OSError(f"outbound.secret_file: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise ValueError(
            f"outbound.secret_file: {path} must be UTF-8 text, with base64 after any {_KEY_PREFIX}"
        ) from None
    if not keys or not all(keys):
        raise ValueError(f"outbound.secret_file: the key in {path} is empty")
    return keys


def _key(line: str) -> bytes:
    if not line.startswith(_KEY_PREFIX):
        return line.encode()
    digits = line.removeprefix(_KEY_PREFIX).rstrip("=")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)


def _signed(keys: list[bytes], message_id: str, body: bytes) -> dict[str, str]:
    """The headers of the Standard Webhooks scheme."""
    now = str(int(time.time()))
    content = f"{message_id}.{now}.".encode() + body
    digests = (base64.b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }


def _check_answer(status: int, retry_after: str | None) -> None:
    if status // 100 == 2:
        return
    answer = f"the endpoint answered {status}"
    if status == _GONE:
        raise Fail(f"{answer}, so it wants no more tries")
    if status // 100 == 3:
        answer += "; a callback follows no redirect, so give the final URL"
    if wait := _seconds_to_wait(retry_after):
        raise Retry(answer, delay=min(wait, _LONGEST_WAIT))
    raise ConnectionError(answer)


def _seconds_to_wait(retry_after: str | None) -> float:
    try:
        return seconds_until(retry_after)
    except ValueError:
        return 0
