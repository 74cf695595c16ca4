import base64
import time
from email.utils import formatdate
from urllib.parse import parse_qsl

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from workerd import Fail, Retry

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
RECORD = {"id": "a.1", "state": "succeeded", "result": {"é": 2**63}, "finished_at": "2027"}


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text(SECRET + "\n")
    return tmp_path / "secret"


@pytest.fixture
def send(bench, site, secret):
    run = bench.task("callback", allow=[site.host], secret_file=secret)

    def send(id="callback.a.1", **args):
        defaults = {"url": site.url, "format": "json", "record": RECORD, "grab": False}
        assert run(defaults | args, id=id) == {"status": 200}
        return site.requests[-1]

    return send


def verified(request, key=SECRET, **options):
    return Webhook(key).verify(request.body, dict(request.headers), **options)


def test_the_reference_library_accepts_the_signed_record(send):
    request = send()
    assert (request.method, request.headers["Content-Type"]) == ("POST", "application/json")
    assert verified(request) == RECORD
    with pytest.raises(WebhookVerificationError):
        verified(request, b"another key")


def test_the_message_id_is_one_for_each_ending(send):
    requests = send(), send(), send(id="b"), send(record={**RECORD, "finished_at": "2028"})
    first, again, *others = (request.headers["webhook-id"] for request in requests)
    assert first == again
    assert len({first, *others}) == 3
    assert "." not in first


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (f"\ufeff{SECRET} \r\n\r\n", [SECRET]),
        (SECRET.rstrip("="), [SECRET]),
        ("plain wörds\n", ["plain wörds".encode()]),
        (f"new\n{SECRET}\n", [b"new", SECRET]),
    ],
)
def test_the_key_file_is_read_at_each_send_however_it_was_saved(send, secret, content, keys):
    send()
    secret.write_text(content)
    request = send()
    assert [verified(request, key) for key in keys] == [RECORD] * len(keys)


@pytest.mark.parametrize("content", [None, b"\n", b"whsec_", b"whsec_!!", b"\xff\xfe"])
def test_nothing_is_sent_without_a_key(send, site, secret, content):
    secret.unlink() if content is None else secret.write_bytes(content)
    with pytest.raises((OSError, ValueError), match=r"outbound\.secret_file"):
        send()
    assert site.connections == []


PAGE = {"url": "u", "status": 200}


@pytest.mark.parametrize(
    ("grab", "record", "fields"),
    [
        (False, {"result": "a&b=c"}, {"result": "a&b=c"}),
        (False, {"result": {"body": 1}}, {"result": '{"body":1}'}),
        (True, {"result": {**PAGE, "body": "<p>"}}, {"result": "<p>", "url": "u", "status": "200"}),
        (
            True,
            {"result": {**PAGE, "body_base64": "/wA="}},
            {"result": "\xff\0", "url": "u", "status": "200"},
        ),
        (
            True,
            {"result": None, "args": "u", "state": "failed", "error": {"message": "why"}},
            {"result": "", "url": "u", "state": "failed", "error": "why"},
        ),
    ],
)
def test_a_form_has_plain_fields_and_is_signed_too(send, grab, record, fields):
    request = send(format="form", grab=grab, record=RECORD | record)
    verified(request, json_parse=False)
    sent = parse_qsl(request.body.decode(), keep_blank_values=True, encoding="latin-1")
    assert dict(sent) == {"msg_id": "a.1", "state": "succeeded", **fields}


def test_a_form_has_no_result_field_for_a_result_that_was_left_out(send):
    request = send(format="form", record=RECORD | {"result": None, "result_omitted": "too large"})
    sent = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
    assert sent == {"msg_id": "a.1", "state": "succeeded", "result_omitted": "too large"}


@pytest.mark.parametrize(
    ("status", "error"),
    [(500, ConnectionError), (404, ConnectionError), (307, ConnectionError), (410, Fail)],
)
def test_only_gone_stops_the_retries_and_no_redirect_is_followed(send, site, status, error):
    site.redirect("/", "/elsewhere", status)
    with pytest.raises(error, match=f"answered {status}"):
        send()
    assert len(site.requests) == 1


def test_retry_after_sets_the_wait_up_to_a_day(send, site):
    in_an_hour = formatdate(time.time() + 3600, usegmt=True)
    zoneless = time.asctime(time.gmtime(time.time() + 3600))
    for header, delay in [("120", 120), (in_an_hour, 3600), (zoneless, 3600), ("9999999", 86400)]:
        site.routes["/"] = (429, b"", [("Retry-After", header)])
        with pytest.raises(Retry) as raised:
            send()
        assert raised.value.delay == pytest.approx(delay, rel=0.05)


def test_the_url_is_sent_as_given(send, site):
    assert send(url=f"{site.url}/h%6fok?token=a%2Fb%3a").path == "/h%6fok?token=a%2Fb%3a"


def test_a_silent_endpoint_times_out(send, site, monkeypatch):
    monkeypatch.setattr("workerd.builtins.callback.TIMEOUT", 0.1)
    site.routes["/"] = lambda handler: site.closing.wait()
    with pytest.raises(TimeoutError):
        send()


def test_an_unlisted_endpoint_is_refused_for_good(send, other_site):
    with pytest.raises(Fail, match=r"outbound\.allow"):
        send(url=other_site.url)
    assert other_site.connections == []
