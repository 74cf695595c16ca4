"""The PHP client, under the real php-cli and php-fpm."""

import grp
import json
import os
import pwd
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from standardwebhooks import Webhook

import workerd
from tests.client.faulty_proxy import faulty_proxy
from tests.manual import follow
from tests.rig import Site, free_port, until
from tests.system.visitor import Visitor, serving
from tests.web.rig import SUBMIT_TOKEN, TOKEN, Api
from workerd.core.request import Request

CLIENT = Path(workerd.__file__).parent / "php/Workerd.php"
PRELUDE = f"""<?php
require '{CLIENT}';
use Workerd\\{{Callback, Client, Job}};
set_error_handler(fn ($level, $message) => throw new ErrorException($message));
function thrown($call) {{
    try {{ $call(); }}
    catch (Workerd\\WorkerdException $e) {{
        return substr($e::class, 8) . ": {{$e->getMessage()}}";
    }}
}}
"""
SECRET = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQ="


def php(code, *options):
    """What `code` returns. With -n, so no optional extension is loaded."""
    script = f"{PRELUDE} echo json_encode((function () {{ {code} }})());"
    done = subprocess.run(["php", "-n", *options], input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("php"))
    yield Api(site).start()
    site.close()


@pytest.fixture(params=["spool", "http"])
def client(request, api):
    if request.param == "http":
        return f"$c = Client::http('{api.url}', '{TOKEN}');"
    return f"$c = Client::spool('{api.site.spool}');"


def test_arguments_come_back_as_they_went_in(client):
    value = r"""['text' => "é\0\n😀/", 'big' => PHP_INT_MAX, 'float' => 1.0, 'list' => [null]]"""
    code = (
        f"$v = {value}; return $c->submit('echo', ['value' => $v], reply: true)->result() === $v;"
    )
    assert php(client + code) is True


def test_result_that_was_omitted_throws(site):
    site.replies.mkdir(parents=True)
    record = {"id": "big", "state": "succeeded", "result": None, "result_omitted": "too large"}
    (site.replies / "big.json").write_text(json.dumps(record))
    code = f"return thrown(fn () => Client::spool('{site.spool}')->handle('big')->result());"
    assert php(code) == "ResultOmitted: job big succeeded, but has no result: too large"


def test_a_job_carries_its_tenant(client):
    code = "return $c->submit('echo', tenant: 42, reply: true)->wait(30)['tenant'];"
    assert php(client + code) == "42"


def test_bulk_fields_and_failures(client):
    code = """
        $jobs = (function () {
            for ($n = 0; $n < 500; $n++) yield ['task' => 'echo', 'args' => [$n]];
        })();
        $many = $c->submitMany($jobs);
        $code = 'result = sum(workerd.current_job().results.values())';
        $sum = $c->submit('evaluate', [$code], after: $many, run_at: new DateTime(), reply: true);
        return [
            $sum->result(), $c->handle($sum->id)->record()['state'], $c->handle('nobody')->record(),
            thrown(fn () => $c->submit('boom', reply: true)->result()),
            thrown(fn () => $c->submit('echo', delay: '1h', reply: true)->wait(0.05)),
            thrown(fn () => $c->submit('ecko', reply: true)->result()),
            thrown(fn () => $c->handle("../a")),
        ];"""
    total, state, nobody, failed, late, rejected, path = php(client + code)
    assert (total, state, nobody) == (sum(range(500)), "succeeded", None)
    assert failed.startswith("JobFailed") and failed.endswith("ValueError: it broke")
    assert late.startswith("Timeout")
    assert 'unknown task "ecko"' in rejected
    assert path.startswith("InvalidJob")


def test_an_app_controls_its_jobs_and_schedules(client):
    code = """
        $id = uniqid();
        $first = $c->submit('echo', id: $id, delay: '1h', reply: true);
        $first->signal('go', [1], id: 7)->result();
        $job = $c->submit('flaky', [1], id: $id, replace: true, reply: true);
        $states = [$first->wait()['task'], $job->wait()['state']];
        $job->retry();
        $states[] = $job->result();
        $c->putSchedule($id, task: 'echo', cron: '@yearly')->result();
        $c->deleteSchedule($id)->result();
        return [$states, thrown(fn () => $job->cancel()->result())];
    """
    states, refusal = php(client + code)
    assert states == ["flaky", "failed", "at last"] and "too late" in refusal


def test_reused_id_never_gives_another_jobs_outcome(client, request):
    code = f"""
        $send = fn ($task, $value) => $c->submit(
            $task, ['value' => $value], id: 'reused-{request.node.callspec.id}', reply: true
        )->result();
        $first = [thrown(fn () => $send('ecko', 1)), $send('echo', '1'), $send('echo', '1')];
        return [...$first, thrown(fn () => $send('echo', '01'))];"""
    rejected, first, again, other = php(client + code)
    assert "unknown task" in rejected
    assert first == again == "1"
    assert "belongs to a different job" in other


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("'args' => ['at' => [new DateTime()]]", "echo: args['at']['0'] is a DateTime"),
        ("'args' => ['n' => NAN]", "args['n'] is NAN"),
        (r"""'args' => ['name' => "\xff"]""", "args['name'] is text that is not UTF-8"),
        ("'args' => [fopen('/dev/null', 'r')]", "is a resource"),
        (
            "'dealy' => 1",
            'unknown field "dealy"; use one of: ' + ", ".join(Request.__struct_fields__),
        ),
        (r"""'id' => "a\n" """, "an id is 1 to 200"),
    ],
)
def test_bad_job_is_named_and_nothing_is_submitted(site, job, message):
    site.incoming.mkdir(parents=True)
    jobs = f"[['task' => 'echo'], ['task' => 'echo', {job}]]"
    said = php(f"return thrown(fn () => Client::spool('{site.spool}')->submitMany({jobs}));")
    assert said.startswith("InvalidJob") and message in said
    assert os.listdir(site.incoming) == []


def test_spool_trouble_comes_with_its_fix(api, tmp_path):
    submit = "return thrown(fn () => Client::spool('{}')->submit('echo'){});".format
    assert "start workerd once" in php(submit(tmp_path, ""))
    assert "open_basedir" in php(submit(api.site.spool, ""), f"-dopen_basedir={CLIENT.parent}")
    assert "submit it with reply: true" in php(submit(api.site.spool, "->result()"))


def test_lost_answers_are_retried_and_the_job_runs_once(api):
    faults = ["close", 503]
    with faulty_proxy(api, faults) as url:
        assert php(f"return Client::http('{url}', '{TOKEN}')->submit('mark', ['a'])->result();")
    assert (faults, api.site.lines()) == ([], ["a"])
    submit = "return thrown(fn () => Client::http('{}', 'wrong', 0.1)->submit('echo'));".format
    assert "refused: HTTP 401" in php(submit(api.url))
    assert php(submit(f"http://127.0.0.1:{free_port()}")).startswith("Unreachable")


def test_token_that_may_only_submit_is_told_that_its_job_goes_on(api):
    handle = f"Client::http('{api.url}', '{SUBMIT_TOKEN}')->submit('echo', [7], id: 'blind')"
    assert "job blind goes on" in php(f"return thrown(fn () => {handle}->result());")


def test_task_script_resumes_from_its_checkpoint_and_can_ask_for_a_retry(site):
    (site.folder / "steps.php").write_text(
        PRELUDE
        + r"""
        $job = Job::current();
        file_put_contents('ledger', "turn\n", FILE_APPEND);
        for ($n = $job->saved()['n'] ?? 0; $n < $job->args['steps']; $n++) {
            file_put_contents('ledger', "$n\n", FILE_APPEND);
            $job->progress($n + 1, 3, "à la\ncheckpoint \xff");
            usleep(60_000);
            $job->checkpoint(['n' => $n + 1]);
        }
        if (!file_exists('retried') && touch('retried')) $job->retry();
        $child = Client::spool()->submit('echo', [1])->id;
        $job->finish([$job->id, $job->task, $job->results(), $job->meta(), $child]);
        """
    )
    task = {"command": ["php", "-n", "steps.php"], "result": "json", "slice": "50ms", "backoff": 0}
    site.start({"steps": task})
    first = site.submit("echo", ["a"])
    job = site.run("steps", {"steps": 3}, after=[first], meta={"k": "v"})
    assert job["result"][:4] == [job["id"], "steps", {first: "a"}, {"k": "v"}], job
    assert job["progress"] == {"done": 3, "total": 3, "message": "à la checkpoint \ufffd"}
    assert site.lines() == ["turn", "0", "turn", "1", "turn", "2", "turn", "turn"]
    assert site.wait(job["result"][4])["result"] == 1


def test_callback_must_be_signed_lately_with_the_secret():
    def verify(body, signed=None, age=0, secret=SECRET):
        at = datetime.now(UTC) - timedelta(seconds=age)
        signature = Webhook(SECRET).sign("m", at, signed or body)
        headers = (
            f"['Webhook-Id' => 'm', 'webhook-timestamp' => ['{int(at.timestamp())}'],"
            f" 'HTTP_WEBHOOK_SIGNATURE' => 'v1,old {signature}']"
        )
        call = f"Callback::verify('{secret}', {headers}, '{body}')"
        return php(f"return thrown(fn () => {call}) ?? {call};")

    assert verify('{"id": "a"}', secret=f"\ufeff{SECRET}\r\n") == {"id": "a"}
    assert verify("msg_id=a&state=failed") == {"msg_id": "a", "state": "failed"}
    assert verify('{"id": "b"}', signed='{"id": "a"}').startswith("BadSignature")
    assert verify("{}", age=600).startswith("BadSignature")
    assert verify("{}", secret="other").startswith("BadSignature")
    assert "the secret must be" in verify("{}", secret="")


def test_popen_page_does_what_it_shows(site):
    assert follow("from-popen.md", site)


def test_protocol_page_has_a_whole_worker_in_under_60_lines(site):
    assert follow("protocol.md", site)
    assert len(site.lines("worker.pl")) < 60
    assert site.run("shout")["error"]["message"] == "there is no text\n"


@pytest.fixture
def open_site():
    """In a folder that other users can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        made = Site(folder)
        yield made
        made.close()


def behind_nginx(site, user):
    folder, port, fpm_port = site.folder, free_port(), free_port()
    group = grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    (folder / "fpm.conf").write_text(
        f"[global]\nerror_log = {folder}/fpm.log\n[site]\nuser = {user}\ngroup = {group}\n"
        f"listen = 127.0.0.1:{fpm_port}\npm = static\npm.max_children = 2\n"
        "php_admin_flag[display_errors] = on\n"
    )
    temporary = "client_body fastcgi proxy scgi uwsgi".split()  # noqa: SIM905
    (folder / "nginx.conf").write_text(
        f"daemon off; pid {folder}/nginx.pid; events {{}} http {{ access_log off;"
        + "".join(f"{name}_temp_path {folder}/{name};" for name in temporary)
        + f"server {{ listen 127.0.0.1:{port}; root {folder}/public; location / {{"
        f"include /etc/nginx/fastcgi.conf; fastcgi_index index.php;"
        f"fastcgi_pass 127.0.0.1:{fpm_port}; }} }} }}"
    )
    fpm = [max(Path("/usr/sbin").glob("php-fpm*")), "-F", "-y", folder / "fpm.conf"]
    nginx = [shutil.which("nginx") or "/usr/sbin/nginx", "-c", folder / "nginx.conf"]
    log = ["-e", folder / "nginx.log"]
    return serving(fpm, fpm_port, umask=0o077), serving(nginx + log, port)


def test_site_from_the_manual_shows_progress_and_result_under_php_fpm(open_site):
    site, visitor = open_site, Visitor()
    (site.folder / "secret").write_text(f"{SECRET}\n")
    settings = "submitters: www-data\noutbound: {allow: [127.0.0.1], secret_file: secret}\n"
    follow("php.md", site, settings=settings)
    fpm, nginx = behind_nginx(site, "www-data")
    with fpm, nginx as url:
        site.cli("stop")
        page, job_url = visitor.press_button(url)
        assert "queued" in page
        (file,) = site.incoming.iterdir()
        assert (file.owner(), file.stat().st_mode & 0o777) == ("www-data", 0o644)
        site.cli("start")
        values = visitor.watch(job_url, "Invoices written: 10")
        assert values == sorted(values) and len(set(values)) > 1
        assert visitor.get(f"{url}/?job=../../secret")[0] == 404

        id = site.submit("invoices", {"count": 0}, callback=f"{url}/done.php")
        until(lambda: f"job {id} succeeded" in (site.folder / "nginx.log").read_text())
        assert visitor.get(f"{url}/done.php", b'{"id": "forged"}')[0] == 401

    fpm, nginx = behind_nginx(site, "nobody")
    with fpm, nginx as url:
        assert "add PHP's user to the group" in visitor.get(url, b"")[1].replace("&#039;", "'")
