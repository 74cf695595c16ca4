"""Node's client, and its worker's async jobs. test_conformance.py has the rest."""

import json
import os
import subprocess
from contextlib import closing

import pytest

from tests.client.faulty_proxy import faulty_proxy
from tests.manual import follow
from tests.rig import Site, alive, free_port, outcomes, until
from tests.system.languages import NODE, NODE_FILE, PHP
from tests.web.rig import SUBMIT_TOKEN, TOKEN, Api
from workerd.core.request import Request

PRELUDE = f"""
import {{ Client }} from '{NODE_FILE}';
const thrown = (call) => (async () => call())().then(() => null, String);
"""


def node(code):
    """What `code` returns."""
    script = f"{PRELUDE} console.log(JSON.stringify(await (async () => {{ {code} }})()));"
    command = ["node", "--input-type=module"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    tasks = {
        "many": NODE.task("hold", concurrency=50),
        "brief": NODE.task("hold", concurrency=50, timeout=0.2),
        "heed": NODE.task("heed", concurrency=50, timeout=0.05),
        "returns": NODE.task("echo"),
        "stray": NODE.task("stray", concurrency=50),
        "units": NODE.task("units", concurrency=50),
        "crashes": NODE.task("crash", concurrency=50),
    }
    with closing(NODE.install(Site(tmp_path_factory.mktemp("node")))) as site:
        yield Api(site).start(tasks, pools={"app": NODE.pool()})


@pytest.fixture(params=["spool", "http"])
def client(request, api):
    if request.param == "http":
        return f"const c = Client.http('{api.url}', '{TOKEN}');"
    return f"const c = Client.spool('{api.site.spool}');"


def test_the_page_does_what_it_shows(site):
    assert follow("node.md", site)


def test_an_app_controls_its_jobs_and_schedules(client):
    code = """
        const id = `control-${process.pid}`, reply = true;
        const first = await c.submit('echo', null, {id, delay: '1h', reply});
        await (await first.signal('go', [1], {id: 7})).result();
        const job = await c.submit('flaky', [1], {id, replace: true, reply});
        const states = [(await first.wait()).task, (await job.wait()).state];
        await job.retry();
        states.push(await job.result());
        await (await c.putSchedule(id, {task: 'echo', cron: '@yearly'})).result();
        await (await c.deleteSchedule(id)).result();
        return [states, await thrown(async () => (await job.cancel()).result())];
    """
    states, refusal = node(client + code)
    assert states == ["flaky", "failed", "at last"] and "too late" in refusal


def test_bulk_fields_and_failures(client):
    code = """
        const reply = true, value = {text: 'é\\0\\n😀', list: [null, 1.5]};
        const many = await c.submitMany([1, 2, 3].map((n) => ({task: 'echo', args: [n]})));
        const code = 'result = sum(workerd.current_job().results.values())';
        const sum = await c.submit('evaluate', [code], {after: many, run_at: new Date(), reply});
        const ending = (...job) => thrown(async () => (await c.submit(...job)).result());
        return [
            await (await c.submit('echo', {value}, {reply})).result(),
            await sum.result(),
            (await c.handle(sum.id).record()).state,
            await c.handle('nobody').record(),
            await ending('boom', null, {reply}),
            await thrown(async () => (await c.submit('echo', 1, {delay: '1h', reply})).wait(0.05)),
            await ending('ecko', null, {reply}),
            await thrown(() => c.handle('../a')),
        ];"""
    value, total, state, nobody, failed, late, rejected, path = node(client + code)
    assert value == {"text": "é\0\n😀", "list": [None, 1.5]}
    assert (total, state, nobody) == (6, "succeeded", None)
    assert failed.startswith("JobFailed") and failed.endswith("ValueError: it broke")
    assert late.startswith("Timeout") and path.startswith("InvalidJob")
    assert 'unknown task "ecko"' in rejected


def test_an_integer_that_would_be_rounded_arrives_as_text(api, client):
    large = 1234567890123456789
    kept = [
        2**53,
        10**18,
        0.12345678901234566,
        1.2345678901234568e30,
        f'"{large}\\',
        {str(large): 1},
    ]
    sent, arrived = [*kept, large, -(2**53) - 1], [*kept, str(large), "-9007199254740993"]
    assert api.site.run("returns", {"value": sent})["result"] == arrived
    id = api.site.submit("echo", {"value": sent}, reply=True)
    api.site.reply(id)
    assert node(f"{client} return c.handle('{id}').result();") == arrived


def test_a_reused_id_never_gives_another_jobs_outcome(client, request):
    code = f"""
        const fields = {{id: 'reused-{request.node.callspec.id}', reply: true}};
        const send = async (value) => (await c.submit('echo', {{value}}, fields)).result();
        return [await send('1'), await send('1'), await thrown(() => send('01'))];"""
    first, again, other = node(client + code)
    assert first == again == "1" and "belongs to a different job" in other


def test_a_bad_job_is_named_and_nothing_is_submitted(site):
    site.incoming.mkdir(parents=True)
    bad = {
        "args: {n: NaN}": "n is NaN",
        "args: {seen: new Set()}": "seen is a Set",
        "run_at: new Date('soon')": "run_at is an invalid Date",
        "id: 'a\\n'": "an id is 1 to 200",
        "dealy: 1": 'unknown field "dealy"; use one of: ' + ", ".join(Request.__struct_fields__),
    }
    submit = "await thrown(() => c.submitMany([{{task: 'echo'}}, {{task: 'echo', {}}}]))".format
    said = node(f"const c = Client.spool('{site.spool}'); return [{', '.join(map(submit, bad))}];")
    for text, message in zip(said, bad.values(), strict=True):
        assert text.startswith("InvalidJob") and message in text
    assert os.listdir(site.incoming) == []


def test_lost_answers_are_retried_and_trouble_comes_with_its_fix(api, tmp_path):
    faults = ["close", 503]
    clients = {
        f"http('{api.url}', 'wrong')": "refused: HTTP 401",
        f"http('{api.url}', '{SUBMIT_TOKEN}')": "will not tell this token",
        f"http('http://127.0.0.1:{free_port()}', 'x', {{retryFor: 0.1}})": "Unreachable",
        f"spool('{tmp_path}')": "start workerd once",
        f"spool('{api.site.spool}')": "submit it with reply: true",
    }
    run = "await thrown(async () => (await Client.{}.submit('{}', ['a'])).result())".format
    with faulty_proxy(api, faults) as url:
        calls = [run(f"http('{url}', '{TOKEN}')", "mark"), *(run(c, "echo") for c in clients)]
        retried, *said = node(f"return [{', '.join(calls)}];")
    assert (retried, faults, api.site.lines()) == (None, [], ["a"])
    assert all(fix in text for text, fix in zip(said, clients.values(), strict=True)), said


@pytest.mark.parametrize("language", [NODE, PHP], ids=["node", "php"])
def test_a_task_submits_on_a_host_with_no_spool(hosts, language):
    site = language.install(hosts("a", spool=False))
    site.start({"delegate": language.task("delegate")}, workers=1, pools={"app": language.pool()})
    assert site.json("submit", "delegate", "value=é", "--wait")["result"] == "é"


def hold(site, gate, count=1, **args):
    """The jobs' ids, and the one process that runs them all."""
    ids = [site.submit("many", {"gate": gate, **args}) for _ in range(count)]
    until(lambda: len(site.lines(f"{gate}.pids")) == count)
    [pid] = set(site.lines(f"{gate}.pids"))
    return ids, int(pid)


def test_jobs_run_together_each_with_its_own_log(api):
    ids, _ = hold(api.site, "together", 20)
    api.site.release("together")
    for id in ids:
        assert outcomes(api.site.wait(id)) == ["succeeded"]
        assert api.site.output(id) == f"holding\n{id} is done\n"


def test_jobs_that_run_together_get_their_own_answers(api):
    ids = {api.site.submit("units", {"count": count}): count for count in range(10, 20)}
    for id, count in ids.items():
        assert api.site.wait(id)["result"] == count
        assert api.site.lines(id) == [str(unit) for unit in range(count)]


def test_a_timeout_or_a_cancel_aborts_one_job_and_spares_the_others(api):
    site = api.site
    (cancelled, spared), pid = hold(site, "spared", 2)
    site.ask("cancel", ids=[cancelled])
    assert site.wait(cancelled)["state"] == "cancelled"
    assert site.run("brief", {"gate": "never"})["error"]["kind"] == "timeout"
    site.release("spared")
    assert outcomes(site.wait(spared)) == ["succeeded"] and alive(pid)


def test_a_job_that_was_cut_short_has_not_succeeded(api):
    assert api.site.run("heed")["error"]["kind"] == "timeout"
    assert api.site.run("stray")["error"]["message"] == "TurnOver: of another job"


def test_a_job_that_ignores_its_signal_is_ended_once_its_neighbours_have_finished(api):
    site = api.site
    [deaf], pid = hold(site, "deaf", deaf=True)
    [neighbour], _ = hold(site, "neighbour")
    site.ask("cancel", ids=[deaf])
    until(lambda: site.workers(pool="app", state="idle"), what="the worker's replacement")
    site.release("neighbour")
    assert outcomes(site.wait(neighbour)) == ["succeeded"]
    assert site.wait(deaf)["state"] == "cancelled" and not alive(pid)


def test_when_a_shared_process_dies_only_the_guilty_job_fails(api):
    site = api.site
    [innocent], _ = hold(site, "innocent")
    guilty = site.submit("crashes", {"times": 99})
    until(lambda: len(site.lines("innocent.pids")) > 1)
    site.release("innocent")
    assert site.wait(guilty)["error"]["kind"] == "crash"
    assert "crash" not in outcomes(site.wait(innocent, "succeeded"))


def test_all_that_a_job_printed_before_a_crash_is_kept(api):
    job = api.site.run("crashes", {"times": 1, "lines": 5000})
    assert outcomes(job) == ["crash", "succeeded"]
    with api.site.reader() as reader:
        first = reader.output(job["id"])[1][1]
    assert first.split() == [b"%d" % line for line in range(5000)]
