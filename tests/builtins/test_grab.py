import base64
import gzip
import os
import tracemalloc
import zlib

import pytest

from workerd import Fail

FORM, JSON = "application/x-www-form-urlencoded", "application/json"


@pytest.fixture
def grab(bench, site, tmp_path):
    return bench.task("grab", allow=[site.host], roots=[tmp_path], limit=100_000)


def test_an_error_status_is_a_result(grab, site):
    site.routes["/a"] = (503, b"later", [("X-A", "1"), ("x-a", "2"), ("X-Latin", "é")])
    result = grab(f"{site.url}/a")
    assert (result["status"], result["url"], result["body"]) == (503, f"{site.url}/a", "later")
    assert (result["headers"]["x-a"], result["headers"]["x-latin"]) == ("1, 2", "\ufffd")


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/html", "é".encode(), "é"),
        ("text/html; charset=ISO-8859-1", b"\xe9", "é"),
        ("text/html", b"\xe9", None),
        ("text/html; charset=nonsense", b"a", None),
        ("application/octet-stream", b"a\0", None),
    ],
)
def test_a_body_that_is_not_text_comes_as_base64(grab, site, kind, body, text):
    site.routes["/"] = (200, body, [("Content-Type", kind)])
    result = grab(site.url)
    assert result.get("body") == text
    assert result.get("body_base64") == (None if text else base64.b64encode(body).decode())


@pytest.mark.parametrize(
    ("args", "sent"),
    [
        ({"data": {"a": "é &", "b": [1, 2]}}, ("POST", "/?q=1", FORM, b"a=%C3%A9+%26&b=1&b=2")),
        ({"data": "a=1", "method": "put"}, ("PUT", "/?q=1", FORM, b"a=1")),
        ({"data": {"a": 1}, "method": "GET"}, ("GET", "/?q=1&a=1", None, b"")),
        ({"data": [1]}, ("POST", "/?q=1", JSON, b"[1]")),
        (
            {"data": {"a": {}}, "headers": {"content-type": JSON}},
            ("POST", "/?q=1", JSON, b'{"a":{}}'),
        ),
        ({"data": "abc", "headers": ["Content-Length: 1"]}, ("POST", "/?q=1", FORM, b"abc")),
    ],
)
def test_data_is_sent_in_the_form_that_fits(grab, site, args, sent):
    grab({"url": f"{site.url}/?q=1", **args})
    (seen,) = site.requests
    assert (seen.method, seen.path, seen.headers["Content-Type"], seen.body) == sent


@pytest.mark.parametrize("headers", [{"X-A": "b: c"}, ["X-A: b: c"], "X-A:b: c\r\n\r\n"])
def test_headers_are_a_map_or_lines(grab, site, headers):
    grab({"url": site.url, "headers": headers, "user_agent": "shop/1"})
    (seen,) = site.requests
    assert (seen.headers["X-A"], seen.headers["User-Agent"]) == ("b: c", "shop/1")


@pytest.mark.parametrize(
    "args",
    [
        {"headers": {"A": "b\r\nC: d"}},
        {"headers": {"A b": "c"}},
        {"headers": ["no colon"]},
        {"headers": {"host": "admin"}},
        {"user_agent": "a\nb"},
        {"method": "GET / HTTP/1.1"},
        {"method": "connect"},
        {"data": {"a": {"b": 1}}},
        {"max_size": "2GB"},
        {"save_to": "."},
    ],
)
def test_a_bad_request_is_named_and_not_sent(grab, site, args):
    with pytest.raises(Fail, match=f"args.{next(iter(args))}"):
        grab({"url": site.url, **args})
    assert site.connections == []


def test_three_redirects_are_followed_and_no_more(grab, site):
    for step in range(1, 5):
        site.redirect(f"/{step}", f"/{step - 1}")
    assert grab(f"{site.url}/3")["url"] == f"{site.url}/0"
    with pytest.raises(Fail, match="more than 3"):
        grab(f"{site.url}/4")


def test_no_cookie_passes_from_job_to_job(grab, site):
    site.routes["/"] = (200, b"", [("Set-Cookie", "login=1")])
    for _ in range(2):
        grab(f"http://localhost:{site.server_port}/")
    assert site.requests[1].headers["Cookie"] is None


def trickle(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while not handler.server.closing.wait(0.01):
        handler.wfile.write(b"x")


def cut_short(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
    handler.close_connection = True


@pytest.mark.parametrize("save_to", [None, "page"])
@pytest.mark.parametrize(
    ("route", "error"), [(trickle, TimeoutError), (cut_short, ConnectionError)]
)
def test_half_an_answer_is_an_error_and_no_file(grab, site, tmp_path, route, error, save_to):
    site.routes["/?key=secret"] = route
    with pytest.raises(error, match=site.host) as raised:
        grab({"url": f"{site.url}/?key=secret", "timeout": "500ms", "save_to": save_to})
    assert "secret" not in str(raised.value)
    assert os.listdir(tmp_path) == []


def test_the_cap_counts_unpacked_bytes_and_bounds_memory(grab, site):
    site.routes["/"] = (200, gzip.compress(bytes(50 << 20)), [("Content-Encoding", "gzip")])
    grab(f"{site.url}/warm-up")
    tracemalloc.start()
    try:
        with pytest.raises(Fail, match=r"limits\.result"):
            grab(site.url)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_save_to_streams_past_the_result_limit_and_keeps_a_good_file(grab, bench, site, tmp_path):
    body, file = os.urandom(1 << 20), tmp_path / "new/file"
    args = {"url": site.url, "save_to": "new/file"}
    site.routes["/"] = (200, body)
    result = grab(args)
    assert (result["saved_to"], result["size"], "body" in result) == (str(file), 1 << 20, False)
    assert bench.reports[-1]["done"] == bench.reports[-1]["total"] == 1 << 20
    site.routes["/"] = (200, b"x" * 2000)
    with pytest.raises(Fail, match=r"args\.max_size"):
        grab({**args, "max_size": "1KB"})
    site.routes["/"] = (404, b"gone")
    assert grab({**args, "fail_on_error": False})["body"] == "gone"
    assert file.read_bytes() == body


def test_a_task_with_a_secret_header_must_fix_its_url(bench):
    with pytest.raises(ValueError, match="could send X-Key to a server of its own"):
        bench.task("grab", args={"headers": {"Accept": "text/csv", "X-Key": "secret"}})


@pytest.mark.parametrize("args", [{"save_to": "kept"}, {"fail_on_error": True}])
def test_an_error_status_fails_a_download_but_not_modified_does_not(grab, site, tmp_path, args):
    (tmp_path / "kept").write_text("good")
    for status in (206, 300, 403, 502):
        site.routes["/"] = (status, b"page")
        with pytest.raises(ConnectionError, match=f"answered {status}"):
            grab({"url": site.url, **args})
    site.routes["/"] = (304, b"", [("Content-Encoding", "gzip")])
    assert grab({"url": site.url, **args})["status"] == 304
    assert (tmp_path / "kept").read_text() == "good"


TEXT = b"".join(b"line %d\n" % number for number in range(9000)) + bytes(1 << 20)
PACKED = {
    "gzip": ("gzip", gzip.compress(TEXT)),
    "two members": ("GZIP", gzip.compress(TEXT[:100]) + gzip.compress(TEXT[100:])),
    "deflate": ("deflate", zlib.compress(TEXT)),
    "bare deflate": ("deflate", zlib.compress(TEXT, wbits=-15)),
}


@pytest.mark.parametrize("form", PACKED)
def test_a_packed_body_replaces_the_file_only_if_it_is_whole(grab, site, tmp_path, form):
    encoding, packed = PACKED[form]

    def download(body):
        def until_closed(handler):
            head = f"HTTP/1.0 200 OK\r\nContent-Encoding: {encoding}\r\n\r\n"
            handler.wfile.write(head.encode() + body)
            handler.close_connection = True

        site.routes["/"] = until_closed
        return grab({"url": site.url, "save_to": "file"})

    assert download(packed)["size"] == download(packed + b"\r\n")["size"] == len(TEXT)
    for length in (0, 1, len(packed) // 2, len(packed) - 1):
        with pytest.raises(ConnectionError, match="cut off"):
            download(packed[:length])
    assert (tmp_path / "file").read_bytes() == TEXT


def test_a_body_with_a_wrong_checksum_is_an_error(grab, site):
    site.routes["/"] = (200, gzip.compress(b"text")[:-8] + bytes(8), [("Content-Encoding", "gzip")])
    with pytest.raises(ConnectionError, match="damaged"):
        grab(site.url)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a%2fb/%7Ex%3A;v=1?key=%2B%2f%3d&to=a%40b+c&tags[]=x|y&rate=5%", None),
        ("/dépôt 1?q=é &r=%2C#part", "/d%C3%A9p%C3%B4t%201?q=%C3%A9%20&r=%2C"),
    ],
)
def test_a_url_is_sent_as_given_also_after_a_redirect(grab, site, given, sent):
    on_the_wire = given.encode().decode("latin-1")
    site.redirect("/relative", on_the_wire)
    site.redirect("/absolute", f"http://LOCALHOST:{site.server_port}{on_the_wire}")
    for path in (given, "/relative", "/absolute"):
        assert grab(site.url + path)["url"].endswith(sent or given)
        assert site.requests[-1].path == (sent or given)
    grab({"url": site.url + given, "method": "GET", "data": {"page": 2}})
    assert site.requests[-1].path == f"{sent or given}&page=2"


def test_large_and_many_headers_are_read(grab, site):
    site.routes["/"] = (200, b"", [("Link", "x" * 70_000), *[("Set-Cookie", "a=1")] * 200])
    assert len(grab(site.url)["headers"]["link"]) == 70_000
