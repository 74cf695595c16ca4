import ssl

import pytest
import trustme

import workerd
from tests.client.faulty_proxy import faulty_proxy
from tests.rig import Site, free_port
from tests.web.rig import SUBMIT_TOKEN, TOKEN, Api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("http"))
    yield Api(site, max_body="1MB").start()
    site.close()


@pytest.fixture
def client(api):
    return workerd.Client(url=api.url, token=f"{TOKEN}\n")


def test_lost_answers_are_retried_and_the_job_runs_once(api):
    faults = ["close", 503, 502]
    with faulty_proxy(api, faults) as url:
        handle = workerd.Client(url=url, token=TOKEN).submit("mark", ["once"])
        assert faults == []
        faults.append("close")
        assert handle.result(30) == "once"
    assert api.site.lines() == ["once"]
    assert len(api.site.json("jobs", "--task", "mark")) == 1


def test_server_that_stays_down_raises():
    client = workerd.Client(url=f"http://127.0.0.1:{free_port()}", token=TOKEN, retry_for=0.1)
    with pytest.raises(workerd.Unreachable, match=r"cannot be reached.*refused"):
        client.submit("echo")


def test_rejection_names_the_jobs_that_run_and_those_that_do_not(client):
    with pytest.raises(workerd.Rejected, match='job 2: unknown task "ecko"') as caught:
        client.submit_many([{"task": "echo", "args": [1]}, {"task": "ecko"}])
    assert [client.handle(id).result(30) for id in caught.value.accepted] == [1]


def test_refusals_are_not_retried_and_never_show_the_token(api, client):
    with pytest.raises(workerd.WorkerdError, match="refused: HTTP 401") as caught:
        workerd.Client(url=api.url, token="wrong-0123456789abcdef").submit("echo")
    assert "wrong-" not in str(caught.value)
    with pytest.raises(workerd.WorkerdError, match=r"HTTP 413.*max_body"):
        client.submit("echo", ["x" * 8_000_000])


def test_token_that_may_only_submit_is_told_that_its_job_goes_on(api, client):
    handle = workerd.Client(url=api.url, token=SUBMIT_TOKEN).submit("echo", [7])
    with pytest.raises(workerd.WorkerdError, match=f"job {handle.id} goes on.*add `read`"):
        handle.result(30)
    assert client.handle(handle.id).result(30) == 7


def test_waiting_for_an_unknown_job_raises(client):
    with pytest.raises(workerd.WorkerdError, match="has no job nobody"):
        client.handle("nobody").result()


@pytest.mark.parametrize(
    "given",
    [
        {"url": "host:3939", "token": "t"},
        {"url": "http://me:secret@host", "token": "t"},
        {"url": "http://host"},
        {"url": "http://host", "token": "a\nb"},
        {"url": "http://host", "token": "t", "spool": "/spool"},
    ],
)
def test_unusable_address_is_refused_at_once(given):
    with pytest.raises(workerd.WorkerdError, match=r"url must be|needs a token|only one of"):
        workerd.Client(**given)


def test_tls_is_verified_and_a_prefix_is_kept(site):
    authority = trustme.CA()
    pem = site.folder / "both.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    api = Api(site, certificate=str(pem), private_key=str(pem), prefix="/jobs-api").start()
    url, context = f"https://127.0.0.1:{api.port}/jobs-api/", ssl.create_default_context()
    with pytest.raises(workerd.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        workerd.Client(url=url, token=TOKEN).submit("echo")
    authority.configure_trust(context)
    assert workerd.Client(url=url, token=TOKEN, tls=context).submit("echo", [1]).result(30) == 1


def test_unix_socket_from_the_environment(site, monkeypatch):
    url = f"unix:{site.folder}/api.sock"
    Api(site, listen=url).start()
    monkeypatch.setenv("WORKERD_URL", url)
    monkeypatch.setenv("WORKERD_TOKEN", TOKEN)
    assert workerd.Client().submit("echo", [1]).result(30) == 1
