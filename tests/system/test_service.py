"""The packaged daemon under real systemd, supervisord and the init script."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import until
from tests.system import cron_host
from tests.system.installed import APP, CATALOG, SPOOL, TOP, Host

pytestmark = pytest.mark.timeout(900)  # the first test builds the image and the package

LEAVE_A_CHILD = """
import subprocess
subprocess.Popen(["sleep", "600"], start_new_session=True)
mark("left a child")
time.sleep(600)
"""
LOG = "/var/log/workerd/workerd.log"
RUN = "import subprocess; result = subprocess.check_output({!r}, shell=True, text=True).strip()"


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("box")) as host:
        host.install()
        host.add_app()
        host.run(f"cp -a /etc/workerd /root/etc; cp -a {APP} /root/app")
        yield host


@pytest.fixture
def host(booted):
    yield booted
    booted.release()
    print(booted.run("journalctl --no-pager -n 40"))
    booted.run(f"""
        systemctl stop workerd 'workerd@*' supervisor
        workerd stop --now || true
        systemctl reset-failed
        rm -rf /etc/workerd {APP} {SPOOL} /var/lib/workerd /etc/systemd/system/workerd.service.d
        cp -a /root/etc /etc/workerd; cp -a /root/app {APP}
        systemd-tmpfiles --create workerd.conf
        systemctl daemon-reload
    """)


def override(host, settings):
    host.write("/etc/systemd/system/workerd.service.d/test.conf", settings)
    host.run("systemctl daemon-reload")


def shell(host, line):
    record = host.evaluate(RUN.format(line))
    return record["result"] if record["state"] == "succeeded" else None


def start_a_job_with_a_child(host):
    host.run(f"rm -f {APP}/ledger")
    host.drop([{"task": "evaluate", "args": LEAVE_A_CHILD}])
    until(lambda: "left a child" in host.ledger())


def test_units_are_valid(host):
    units = "/lib/systemd/system/workerd.service workerd@alice.service"
    assert host.run(f"systemd-analyze verify --man=no --recursive-errors=no {units}") == ""


def test_start_returns_once_workers_are_ready(host):
    host.run("systemctl start workerd")
    status = host.status()
    assert {worker["state"] for worker in status["workers"]} == {"idle"}
    assert len(status["workers"]) == status["workers_target"]
    assert host.unit("MainPID") == str(status["pid"])
    assert "Hello.PID:" in host.run("workerd submit test data=hello seconds=0 --wait", "alice")
    assert host.findings() == []


def test_status_line_follows_the_work(host):
    override(host, "[Service]\nWatchdogSec=3s\n")
    host.run("systemctl start workerd")
    assert host.unit("StatusText").startswith("0 of ")
    host.drop([{"task": "boom"}])
    host.hold()
    until(lambda: "1 attempts, 1 failed" in host.unit("StatusText"))
    until(lambda: host.unit("StatusText").startswith("1 of "))
    assert "it broke" in host.run("journalctl -u workerd -p warning --no-pager")
    assert "is ready" not in host.run("journalctl -u workerd -p warning --no-pager")


@pytest.mark.parametrize("umask", ["022", "027", "077"])
def test_member_of_the_group_drops_a_job_and_reads_its_reply(host, umask):
    job = json.dumps({"id": "a", "task": "echo", "args": umask, "reply": True})
    host.run(f"umask {umask}; echo '{job}' >{SPOOL}/incoming/a.json", "alice")
    host.run("systemctl start workerd")
    assert host.reply("a")["result"] == umask


def test_submitters_can_do_nothing_else_and_outsiders_nothing_at_all(host):
    host.run("systemctl start workerd")
    host.drop([{"id": "a", "task": "echo", "reply": True}])
    host.reply("a")
    host.run(f"touch {SPOOL}/incoming/note")
    for user, line in [
        ("mallory", f"echo '{{}}' >{SPOOL}/incoming/a.json"),
        ("mallory", f"cat {SPOOL}/replies/a.json"),
        ("mallory", "workerd submit test"),
        ("alice", f"echo forged >{SPOOL}/replies/b.json"),
        ("alice", f"rm -f {SPOOL}/replies/a.json"),
        ("alice", f"rm -f {SPOOL}/incoming/note"),
        ("alice", f"ls {SPOOL}/rejected"),
        ("alice", "cat /var/lib/workerd/jobs.db"),
        ("alice", "workerd stop"),
    ]:
        answer = host.refuses(line, user)
        assert any(words in answer for words in ("denied", "not permitted", "may not")), answer


def test_php_client_is_on_the_include_path(host):
    host.run("systemctl start workerd")
    code = f"""require "Workerd.php";
        $client = Workerd\\Client::spool("{SPOOL}");
        echo $client->submit("echo", ["value" => "hi"], reply: true)->result(30);"""
    assert host.run(f"php -r '{code}'", "alice") == "hi"


def test_file_that_another_user_still_has_open_is_not_taken(host):
    first, second = (json.dumps({"task": "mark", "args": name}) for name in ("first", "second"))
    script = f"""
        exec >{SPOOL}/incoming/slow.jsonl
        echo '{first}'
        until [ -e {APP}/gate ]; do sleep 0.05; done
        echo '{second}'
    """
    with ThreadPoolExecutor() as pool:
        pool.submit(host.run, script, "alice")
        try:
            # Old enough that, without a lease, it would pass for finished.
            until(lambda: host.run(f"find {SPOOL}/incoming -type f ! -newermt '-3 seconds'"))
            host.run("systemctl start workerd")
            assert host.evaluate("")["state"] == "succeeded"
            assert host.run(f"ls {SPOOL}/incoming") == "slow.jsonl"
        finally:
            host.release()
    until(lambda: sorted(host.ledger()) == ["first", "second"])


def test_tasks_get_neither_the_masters_capability_nor_its_variables(host):
    host.run("systemctl start workerd")
    held = shell(host, "grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/$PPID/status | cut -f2")
    assert held.split() == ["0" * 16] * 4
    assert shell(host, "env | grep -cE 'NOTIFY|WATCHDOG|JOURNAL' || true") == "0"
    assert shell(host, "command -v python3") == "/usr/bin/python3"


def test_dashboard_is_served_and_only_the_master_holds_a_capability(host):
    host.run(f"""
        echo a-token-of-sufficient-length | install -m 0640 -g workerd /dev/stdin /etc/workerd/token
        echo 'http: {{token_file: token}}' >>{CATALOG}
        systemctl start workerd
    """)
    assert "<html" in host.run("""php -r 'readfile("http://127.0.0.1:3939/");'""")
    holders = host.run("""
        for pid in $(pgrep --uid workerd); do
            grep -qE '^CapPrm:.0+$' /proc/$pid/status || echo $pid
        done
    """)
    assert holders == host.unit("MainPID")


def test_ordinary_tasks_work_in_the_sandbox_and_the_system_is_read_only(host):
    host.run("install -d -o workerd /var/www/shop /home/shop /etc/shop; echo up >/tmp/upload")
    host.run("systemctl start workerd")
    assert shell(host, "touch /var/www/shop/a /home/shop/a a && cat /tmp/upload") == "up"
    jit = "-d opcache.enable_cli=1 -d opcache.jit=tracing -d opcache.jit_buffer_size=8M"
    assert shell(host, f"""php {jit} -r 'echo opcache_get_status()["jit"]["on"];'""") == "1"
    assert host.evaluate("import multiprocessing; multiprocessing.Lock()")["state"] == "succeeded"
    assert "Read-only" in host.evaluate("open('/etc/shop/a', 'w')")["error"]["message"]


def test_setgid_programs_such_as_sendmail_work_until_the_strict_drop_in(host):
    host.run("""
        install -d -o workerd /var/www/shop
        install -m 2755 -g mail /usr/bin/id /usr/local/bin/setgid-id
        systemctl start workerd
    """)
    assert shell(host, "setgid-id -gn") == "mail"
    override(host, TOP / "docs/examples/systemd/strict.conf")
    host.run("systemctl restart workerd")
    assert shell(host, "setgid-id -gn") == "workerd"
    assert shell(host, f"touch {APP}/a") == ""
    assert "Read-only" in host.evaluate("open('/var/www/shop/b', 'w')")["error"]["message"]


def test_setuid_programs_gain_what_a_mail_server_needs_and_not_the_machine(host):
    host.run("""
        install -m 4755 /usr/bin/setpriv /usr/bin/unshare /usr/local/bin
        systemctl start workerd
    """)
    assert shell(host, "setpriv --reuid mail --regid mail --clear-groups id -un") == "mail"
    assert shell(host, "unshare --mount true") is None
    host.run("rm /usr/local/bin/setpriv /usr/local/bin/unshare")


def test_one_command_lets_pools_have_users_and_check_says_when_it_is_needed(host):
    catalog = {
        "pools": {"web": {"user": "www-data", "size": 1}, "root": {"user": "root", "size": 1}},
        "tasks": {
            "who": {"command": ["id", "-un"], "pool": "web"},
            "renew": {"command": ["touch", "/etc/renewed"], "pool": "root"},
        },
    }
    host.write("/etc/workerd/conf.d/users.yaml", json.dumps(catalog))
    assert "run `workerd allow-users`" in host.refuses("workerd check")
    host.run("systemctl start workerd")
    assert {finding["fix"] for finding in host.findings()} == {"workerd allow-users"}
    host.run("workerd allow-users; workerd check")
    assert host.run("workerd submit who --wait", "alice") == "www-data"
    host.run("workerd submit renew --wait; rm /etc/renewed")
    assert host.run(f"ps -o user= -p {host.unit('MainPID')}") == "workerd"
    assert host.findings() == []
    host.run("workerd allow-users --undo")
    assert not host.succeeds("pgrep -f '^workerd: spawner'")


def test_reloads_under_load_run_every_job_once_and_bring_the_new_code(host):
    host.run("systemctl start workerd")
    pid, names = host.unit("MainPID"), []
    for round in range(4):
        names += (batch := [f"{round}-{n}" for n in range(1000)])
        host.drop({"task": "evaluate", "args": f"time.sleep(0.002); mark('{n}')"} for n in batch)
        host.run("systemctl reload workerd")
    host.run(f"echo 'def echo(): return 2' >>{APP}/tasks.py; systemctl reload workerd")
    host.drop([{"id": "new", "task": "echo", "reply": True, "priority": 1}])
    assert host.reply("new")["result"] == 2
    until(lambda: host.status()["jobs"]["succeeded"] == len(names) + 1, 120)
    assert sorted(host.ledger()) == sorted(names)
    assert (host.unit("MainPID"), host.unit("ActiveState")) == (pid, "active")


def test_reload_of_a_bad_catalog_fails_and_the_old_one_serves(host):
    host.run(f"systemctl start workerd; echo 'pol: {{}}' >>{CATALOG}")
    host.refuses("systemctl reload workerd")
    until(lambda: 'did you mean "pool"' in host.run("systemctl status --full workerd"))
    assert host.unit("ActiveState") == "active"
    assert host.evaluate("result = 1")["result"] == 1


def test_bad_catalog_fails_the_start_with_its_line_and_does_not_loop(host):
    line = host.run(f"echo 'pol: {{}}' >>{CATALOG}; wc -l <{CATALOG}")
    host.refuses("systemctl start workerd")
    assert f"{CATALOG}:{line}:" in host.unit("StatusText")
    assert f"{CATALOG}:{line}:" in host.refuses("systemctl status --full workerd")
    assert (host.unit("SubState"), host.unit("NRestarts")) == ("failed", "0")


def test_start_that_meets_a_taken_port_is_tried_until_it_works(host):
    host.run("systemd-run --unit squatter php -S 127.0.0.1:9939")
    until(lambda: host.succeeds("grep -q :26D3 /proc/net/tcp"))
    host.refuses("systemctl start workerd")
    host.run("systemctl stop squatter")
    until(lambda: host.unit("ActiveState") == "active")


def test_frozen_master_is_restarted_by_the_watchdog_and_its_job_runs_again(host):
    override(host, "[Service]\nWatchdogSec=3s\nRestartSec=0\n")
    host.run("systemctl start workerd")
    host.hold()
    frozen = host.unit("MainPID")
    host.run(f"kill -STOP {frozen}")
    until(lambda: host.ledger().count("start held") == 2, 60)
    host.release()
    assert host.reply("held")["state"] == "succeeded"
    assert host.unit("MainPID") != frozen
    journal = host.run("journalctl -u workerd --no-pager")
    assert "Watchdog timeout" in journal
    assert "master/writer/writer.py" in journal  # the stack of each thread


def test_stop_outlasts_the_drain(host):
    override(host, "[Service]\nTimeoutStopSec=1s\nWatchdogSec=3s\n")
    host.run("systemctl start workerd")
    host.drop([{"id": "a", "task": "evaluate", "args": "mark(1); time.sleep(4)", "reply": True}])
    until(host.ledger)
    host.run("systemctl stop workerd")
    assert (host.unit("Result"), host.processes()) == ("success", [])
    assert host.reply("a")["state"] == "succeeded"


def test_stop_leaves_no_process_even_of_a_job_that_it_cuts_off(host):
    host.run(f"echo 'pool: {{stop_timeout: 0}}' >>{CATALOG}; systemctl start workerd")
    start_a_job_with_a_child(host)
    host.run("systemctl stop workerd")
    assert (host.unit("Result"), host.processes()) == ("success", [])
    assert [job["state"] for job in json.loads(host.run("workerd jobs --json"))] == ["queued"]


def test_commands_of_root_leave_nothing_that_keeps_the_service_from_starting(host):
    host.run("workerd pause default; workerd jobs; workerd check; workerd resume default")
    host.run("workerd submit echo; systemctl start workerd; systemctl stop workerd")
    host.run("workerd jobs; workerd pause default")
    assert host.run(f"find /var/lib/workerd {SPOOL} ! -user workerd ! -name '*.json*'") == ""


def test_each_site_runs_as_its_own_user(host):
    for number, site in enumerate(("shop", "blog")):
        host.run(f"""
            useradd --user-group {site}
            sed 's/shop/{site}/g; s/9940/994{number}/' /usr/share/workerd/site.yaml \
                >/etc/workerd/sites/{site}.yaml
            echo '  who: {{command: [id, -un]}}' >>/etc/workerd/sites/{site}.yaml
            systemctl start workerd@{site}; systemctl reload workerd@{site}
        """)
    for site in ("shop", "blog"):
        assert (
            host.run(f"workerd submit who --wait -c /etc/workerd/sites/{site}.yaml", site) == site
        )
    host.refuses("touch /var/lib/workerd-shop/spool/incoming/a.json", "blog")
    host.run("systemctl stop workerd@shop")
    assert (host.processes("shop"), host.unit("ActiveState", "workerd@blog")) == ([], "active")


@pytest.mark.parametrize(
    ("log", "start"),
    [
        (LOG, f"echo 'log: {{file: {LOG}}}' >>{CATALOG}; systemctl start workerd"),
        ("/var/lib/workerd/workerd.log", "workerd start"),
    ],
    ids=["log.file", "detached"],
)
def test_logrotate_moves_the_log_and_the_daemon_starts_a_new_one(host, log, start):
    host.run(start)
    until(lambda: host.succeeds(f"grep -q 'is ready' {log}"))
    host.run("logrotate --force /etc/logrotate.conf")
    until(lambda: host.succeeds(f"test -e {log}"))
    host.drop([{"id": "after", "task": "echo"}])
    until(lambda: host.succeeds(f"grep -q job=after {log}"))
    assert "job=after" not in host.run(f"cat {log}.1")


def test_backup_restores_as_the_manual_says(host):
    host.run("systemctl start workerd")
    host.drop([{"id": "kept", "task": "echo", "reply": True}])
    host.reply("kept")
    host.run("""
        workerd backup /root/jobs.db
        systemctl stop workerd
        mkdir /root/damaged && mv /var/lib/workerd/jobs.db* /root/damaged/
        install -o workerd -g workerd -m 0600 /root/jobs.db /var/lib/workerd/jobs.db
        systemctl start workerd
    """)
    assert json.loads(host.run("workerd show kept --json"))["state"] == "succeeded"
    assert host.evaluate("result = 1")["result"] == 1


def test_supervisord_starts_restarts_and_stops_it_and_leaves_no_process(host):
    host.run(f"""
        echo 'pool: {{stop_timeout: 0}}' >>{CATALOG}
        cp /usr/share/workerd/supervisor.conf /etc/supervisor/conf.d/workerd.conf
        systemctl start supervisor
    """)
    until(lambda: host.succeeds("supervisorctl status workerd | grep RUNNING"))
    start_a_job_with_a_child(host)
    before = set(host.processes())
    host.run("supervisorctl restart workerd")
    assert before
    assert not before & set(host.processes())
    until(lambda: host.ledger() == ["left a child"] * 2)
    host.run("supervisorctl stop workerd")
    assert host.processes() == []
    host.run("supervisorctl start workerd")
    assert host.evaluate("result = 1")["result"] == 1


def test_init_script_detaches_and_answers_as_lsb_asks(host):
    script = "SYSTEMCTL_SKIP_REDIRECT=1 /etc/init.d/workerd"
    assert host.attempt(f"{script} status").returncode == 3
    host.run(f"{script} stop; {script} start; {script} start; {script} status; {script} reload")
    pid = host.status()["pid"]
    assert host.run(f"ps -o ppid=,user= -p {pid}").split() == ["1", "workerd"]
    host.run(f"{script} restart")
    assert host.status()["pid"] != pid
    assert host.evaluate("result = 1")["result"] == 1
    host.run(f"{script} stop")
    until(lambda: host.processes() == [])  # systemd reaps the master
    assert host.attempt(f"{script} status").returncode == 3


def test_started_by_root_it_sheds_roots_groups_before_task_code_loads(host):
    host.run(f"echo 'AT_IMPORT = os.getresuid(), os.getresgid(), os.getgroups()' >>{APP}/tasks.py")
    host.run(f"rm -r {SPOOL} /var/lib/workerd; setpriv --groups root,disk workerd start")
    uid, gid = int(host.run("id -u workerd")), int(host.run("id -g workerd"))
    uids, gids, groups = host.evaluate("import tasks; result = tasks.AT_IMPORT")["result"]
    assert (uids, gids) == ([uid] * 3, [gid] * 3)
    assert set(groups) == set(map(int, host.run("id -G workerd").split()))
    assert shell(host, "grep ^CapPrm /proc/$PPID/status | cut -f2") == "0" * 16
    assert host.findings() == []
    job = '{"id": "a", "task": "echo", "reply": true}'
    host.run(f"umask 077; echo '{job}' >{SPOOL}/incoming/a.json", "alice")
    assert host.reply("a")["state"] == "succeeded"


def test_as_process_one_it_reaps_orphans_and_stops_on_term(host):
    host.write(CATALOG, (TOP / "packaging/container.yaml").read_text().replace("/app", APP))
    become = "setpriv --reuid workerd --regid workerd --init-groups"
    host.run(f"systemd-run --unit one unshare --pid --fork --mount-proc {become} workerd run")
    until(lambda: host.succeeds("workerd status"))
    assert host.status()["pid"] == 1
    master = host.run("pgrep -f '^workerd: master'")
    host.run(f"nsenter -t {master} -p sh -c 'true & sleep 0.1 &'")  # as a health check might
    assert shell(host, "(sleep 0.1 >/dev/null &); echo done") == "done"
    host.drop([{"id": "a", "task": "crash", "args": 1, "reply": True}])
    assert host.reply("a")["result"] == "survived"
    until(lambda: not host.succeeds("ps -eo stat=,comm= | grep -E '^Z|sleep'"), what="reaping")
    host.run(f"kill {master}")
    until(lambda: host.unit("ActiveState", "one") == "inactive")
    assert host.processes() == []


def test_unprivileged_service_sends_mail(host):
    host.run(f"""
        useradd --create-home ann
        echo 'notify: {{mail: [ann], gather: 50ms}}' >>{CATALOG}
        systemctl start workerd
    """)
    host.drop([{"task": "boom"}])
    until(lambda: host.succeeds("grep -q '^Subject: .* 1 job of boom failed' /var/mail/ann"))


def test_unit_that_the_import_prints_for_a_reboot_line_runs_the_service(host):
    host.run("useradd --create-home bot")
    line = "NAME=5% $x\n@reboot bot nohup sh -c 'echo \"$NAME\"; exec sleep 600' >bot.log 2>&1 &"
    host.write("/root/bot.crontab", line)
    said = host.refuses("workerd import-crontab --system /root/bot.crontab >/dev/null")
    unit = [each.strip() for each in said.splitlines() if each.startswith("    ")]
    host.write("/etc/systemd/system/bot.service", "\n".join(unit))
    host.run("systemctl enable --now bot")
    until(lambda: host.attempt("cat /home/bot/bot.log").stdout == "5% $x")
    assert host.unit("ActiveState", "bot") == "active"
    host.run("systemctl disable --now bot")


def test_crontab_moves_over_as_the_manual_says_and_trouble_is_told_once(host):
    def run_line(name):
        id = host.run(f"workerd schedules run {name}")
        until(lambda: json.loads(host.run(f"workerd show {id} --json"))["finished_at"])
        return json.loads(host.run(f"workerd show {id} --json"))

    cron_host.prepare(host)
    for commands in (cron_host.IMPORT, cron_host.SWITCH_OVER, cron_host.ADD_A_WEBHOOK):
        host.run(commands)
    host.run(f"sed -i 's/urls_file: notify.urls/&, gather: 50ms/' {CATALOG}; workerd reload")
    until(lambda: host.succeeds("test -e /root/webhook"))
    assert "s3cret" not in host.attempt("grep -rs s3cret /etc/workerd", "alice").stdout
    host.run("workerd submit test data=x seconds=0", "alice")

    jobs = {
        name: run_line(name) for name in ("artisan", "whoami", "id", "tar", "sendmail", "certbot")
    }
    assert {job["state"] for job in jobs.values()} == {"succeeded"}, jobs
    host.run("workerd schedules pause artisan")
    assert not host.succeeds(f"test -e {cron_host.RAN}/mailing")
    host.release()  # only now can Laravel's work in the background end
    until(lambda: host.attempt(f"cat {cron_host.RAN}/mailing").stdout == "www-data")
    users = host.run(f"cd {cron_host.RAN}; cat feed; zcat dump-*-s3cret.gz; stat -c %U etc.tgz")
    assert users.split() == ["www-data", "postgres", "root"]

    failed = run_line("vacuum")
    assert (failed["state"], failed["attempts"]) == ("failed", 1)
    until(lambda: len(cron_host.mails(host)) >= 3)
    host.run("systemctl stop workerd")
    host.run("python3 -", "workerd", cron_host.LOSE_A_DAY.encode())
    host.run("systemctl start workerd")
    until(lambda: len(cron_host.mails(host)) >= 4)
    until(lambda: not json.loads(host.run("workerd notify --json"))["messages"])
    trouble = ["workerd on box: 1 job of vacuum failed", "workerd on box: id missed 1 tick"]
    assert cron_host.webhook_titles(host) == trouble
    mails = cron_host.mails(host)
    assert sorted(subject for subject, _ in mails) == sorted(
        [*trouble, "workerd on box: a test", "weekly"]
    )
    assert "vacuum: command not found" in dict(mails)[trouble[0]]
    host.run("systemctl stop webhook")
