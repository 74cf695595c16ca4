"""The guard, against loopback servers that count the connections they get."""

import ssl

import pytest
import trustme

from tests.builtins.rig import Site
from workerd import Fail

REFUSED = r"is not a public address.*outbound\.allow"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "[::ffff:127.0.0.1]"])
def test_an_unlisted_host_is_never_connected_to(bench, site, host):
    with pytest.raises(Fail, match=REFUSED):
        bench.task("grab")(f"http://{host}:{site.server_port}/")
    assert site.connections == []


@pytest.mark.parametrize("host", ["127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1"])
def test_an_old_spelling_of_an_address_is_refused_too(bench, site, host):
    with pytest.raises(Fail):
        bench.task("grab")(f"http://{host}:{site.server_port}/")
    assert site.connections == []


@pytest.mark.parametrize("entry", ["localhost", "127.0.0.1:{}", "127.0.0.0/8"])
def test_a_host_is_listed_by_its_name_or_its_address(bench, site, entry):
    grab = bench.task("grab", allow=[entry.format(site.server_port)])
    assert grab(f"http://localhost:{site.server_port}/")["body"] == "ok"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_redirect_is_judged_anew(bench, site, other_site, host):
    site.redirect("/", f"http://{host}:{other_site.server_port}/")
    with pytest.raises(Fail, match=REFUSED):
        bench.task("grab", allow=[site.host])(site.url)
    assert other_site.connections == []


@pytest.mark.parametrize("url", ["file://{folder}/a", "ftp://{host}/", "ws://{host}/"])
def test_only_http_is_spoken(bench, site, tmp_path, url):
    url = url.format(folder=tmp_path, host=site.host)
    grab = bench.task("grab", allow=[site.host])
    with pytest.raises(Fail, match="http:// or https://"):
        grab(url)
    site.redirect("/", url)
    with pytest.raises(Fail, match=r"other than an http\(s\) URL"):
        grab(site.url)
    assert len(site.requests) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_proxy_and_the_host_behind_it_must_both_pass(bench, site, other_site, host):
    proxy, url = other_site, f"http://{host}:{site.server_port}/page"
    args = {"url": url, "proxy": f"{host}:{proxy.server_port}"}
    for listed in (site.host, proxy.host):
        with pytest.raises(Fail, match=REFUSED):
            bench.task("grab", allow=[listed])(args)
    assert proxy.connections == []
    bench.task("grab", allow=[f"localhost:{site.server_port}", site.host, proxy.host])(args)
    assert [request.path for request in proxy.requests] == [url]
    assert site.connections == []


def test_a_proxy_in_the_environment_is_not_used(bench, site, other_site, monkeypatch):
    monkeypatch.setenv("http_proxy", other_site.url)
    monkeypatch.setenv("no_proxy", "")
    bench.task("grab", allow=["127.0.0.1"])(site.url)
    assert (len(site.requests), other_site.connections) == (1, [])


def test_the_catalogs_headers_reach_no_other_server(bench, site, other_site):
    fixed = {"url": site.url, "headers": {"X-Key": "secret", "Host": "shop", "Accept": "a/b"}}
    grab = bench.task("grab", allow=["127.0.0.1"], args=fixed)
    with pytest.raises(Fail, match="a job's proxy would see"):
        grab({"proxy": other_site.url})
    site.redirect("/", other_site.url)
    grab()
    (first,), (second,) = site.requests, other_site.requests
    names = ("X-Key", "Host", "Accept")
    assert [first.headers[name] for name in names] == ["secret", "shop", "a/b"]
    assert [second.headers[name] for name in names] == [None, other_site.host, "a/b"]


@pytest.fixture
def secure_site(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Site(tls) as site:
        yield site


def test_tls_is_verified(bench, secure_site, tmp_path, monkeypatch):
    with pytest.raises(ConnectionError, match="certificate verify failed"):
        bench.task("grab", allow=["127.0.0.1"])(secure_site.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    grab = bench.task("grab", allow=["127.0.0.1"])
    assert grab(secure_site.url)["body"] == "ok"
    with pytest.raises(ConnectionError, match="Hostname mismatch"):
        grab(f"https://localhost:{secure_site.server_port}")


@pytest.mark.parametrize("kind", ["site", "secure_site"])
def test_a_connection_is_reused_until_the_server_closes_it(
    bench, request, kind, tmp_path, monkeypatch
):
    site = request.getfixturevalue(kind)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    grab = bench.task("grab", allow=[site.host], args={"url": site.url, "data": "a"})
    assert [grab()["status"] for _ in range(3)] == [200] * 3
    assert len(site.connections) == 1
    site.hang_up()
    assert grab()["status"] == 200
    assert (len(site.connections), len(site.requests)) == (2, 4)
