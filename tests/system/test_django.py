"""The Django backend, in the site that docs/django.md builds."""

import json
import re
import shutil
import textwrap
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.manual import DOCS, follow, shell
from tests.rig import Site, free_port, until
from tests.system import django_versions
from tests.system.postgres import sql
from tests.system.visitor import Visitor, serving
from tests.web.rig import TOKEN, Api

PRELUDE = """
import os, time, django
os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
django.setup()
from datetime import timedelta
from django.contrib.auth.models import User
from django.db import transaction
from django.tasks import default_task_backend as backend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone
from pytest import raises
from workerd.core.errors import UsageError
from reports.more import *

def reach(result, *statuses):
    deadline = time.monotonic() + 30
    while result.refresh() or result.status not in (statuses or ("SUCCESSFUL", "FAILED")):
        assert time.monotonic() < deadline, result
        time.sleep(0.005)
    return result
"""
PUBLISH = """
import subprocess, django, workerd
from django.contrib.auth.models import User
from django.test import Client
from wagtail.models import Page
from workerd.django.framework import signals

ids = []
signals.task_enqueued.connect(lambda task_result, **_: ids.append(task_result.id), weak=False)
subprocess.run("mkdir -p spool/incoming spool/receipts", shell=True, check=True)
editor = Client()
editor.force_login(User.objects.create(username="ann", is_superuser=True))
form = {"title": "Quokka", "slug": "quokka", "action-publish": "1"}
home = Page.objects.get(slug="home").pk
assert editor.post(f"/admin/pages/add/home/homepage/{home}/", form).status_code == 302
assert not Page.objects.search("quokka")
subprocess.run(["workerd", "start"], stdout=subprocess.DEVNULL, check=True)
for id in ids:
    workerd.Client().handle(id).result(60)
assert [page.slug for page in Page.objects.search("quokka")] == ["quokka"]
print(django.__version__)
"""
TASKS = {
    "reports.more.flaky": {"retries": 1, "backoff": 0},
    "reports.more.misbehave": {"retry_on": ["OSError"]},
    "reports.more.count_together": {"concurrency": 3},
    "reports.more.hold": {"priority": 7},
    "reports.more.overrun": {"timeout": 1, "retries": 0},
    "reports.more.overrun_async": {"timeout": 1, "retries": 0, "concurrency": 2},
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # the install compiles nothing
        yield django_versions.latest(tmp_path_factory.mktemp("django"))


@pytest.fixture(scope="module")
def programs_of(programs, tmp_path_factory):
    """By Django's version."""
    return {"6": programs, "5.2": django_versions.lts(tmp_path_factory.mktemp("lts"), programs)}


@pytest.fixture(scope="module")
def from_the_manual(programs, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        follow("django.md", site, programs)
        yield site
    finally:
        site.close()


pytestmark = pytest.mark.timeout(600)  # the first test builds the environment


def test_site_from_the_manual_shows_progress_and_result(from_the_manual, programs):
    site, port, visitor = from_the_manual, free_port(), Visitor()
    command = [programs / "python", "manage.py", "runserver", "--noreload", f"127.0.0.1:{port}"]
    with serving(command, port, cwd=site.folder) as url:
        site.cli("stop")
        page, report_url = visitor.press_button(url)
        assert "Ready" in page
        shell("workerd start", site, programs)
        values = visitor.watch(report_url, "Users: 0")
        assert values == sorted(values) and len(set(values)) > 1
        assert visitor.get(f"{url}/reports/unknown/")[0] == 404


class Project:
    """A copy of the manual's site, with more tasks."""

    def __init__(self, site, programs):
        self.site, self.programs = site, programs
        self.prelude = PRELUDE
        shutil.copy(Path(__file__).with_name("django_tasks.py"), site.folder / "reports/more.py")
        self.set('TASKS["default"]["QUEUES"] = ["default", "slow"]')
        site.base |= {
            "env": {"DJANGO_SETTINGS_MODULE": "mysite.settings"},
            "discover": ["reports.more"],
            "queues": {"slow": {"slots": 1}},
        }

    def set(self, line):
        with open(self.site.folder / "mysite/settings.py", "a") as settings:
            settings.write(f"{line}\n")

    def use_postgres(self, url, **more):
        parts = urlsplit(url)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": parts.path[1:], **more}
        database |= {"USER": parts.username, "PASSWORD": parts.password}
        self.set(
            f'DATABASES["default"] = {database | {"HOST": parts.hostname, "PORT": parts.port}}'
        )
        self.shell("python manage.py migrate")

    def use_url(self):
        options = {"url": Api(self.site).url, "token": TOKEN}
        self.set(f'TASKS["default"]["OPTIONS"] = {options}')

    def shell(self, script):
        return shell(script, self.site, self.programs)

    def use_django(self, version, programs):
        """On 5.2, with the one change that the manual names."""
        self.programs = programs
        if version == "5.2":
            self.prelude = PRELUDE.replace("django.tasks", "django_tasks")
            for file in self.site.folder.glob("reports/*.py"):
                file.write_text(file.read_text().replace("django.tasks", "django_tasks"))

    def start(self, workers=2):
        self.site.configure(TASKS, workers)
        self.shell("workerd start")

    def run(self, code):
        (self.site.folder / "script.py").write_text(self.prelude + textwrap.dedent(code))
        return self.shell("python script.py")


@pytest.fixture
def project(from_the_manual, programs, site):
    ignored = shutil.ignore_patterns("spool", "state", "__pycache__")
    shutil.copytree(from_the_manual.folder, site.folder, ignore=ignored, dirs_exist_ok=True)
    return Project(site, programs)


@pytest.mark.parametrize(
    ("version", "way"), [("6", "spool"), ("6", "url"), ("6", "database"), ("5.2", "spool")]
)
def test_backend_keeps_djangos_contract(project, programs_of, version, way, request):
    project.use_django(version, programs_of[version])
    if way == "url":
        project.use_url()
    if way == "database":
        project.site.base["store"] = request.getfixturevalue("store_url")
        project.use_postgres(project.site.base["store"])
        project.set('TASKS["default"]["OPTIONS"] = {"database": "default"}')
    project.start()
    project.run("""
        for args, kwargs in ([], {}), ([{"a": 1}], {}), ([], {"b": 2}), ([1, 2], {"b": None}):
            result = reach(echo.enqueue(*args, **kwargs))
            again = echo.get_result(result.id)
            assert again.return_value == [args, kwargs] == [again.args, again.kwargs]
            assert again.enqueued_at <= again.finished_at and again.attempts == 1
        assert open("ledger").read().split()[-4:] == [result.id, "RUNNING", result.id, "SUCCESSFUL"]

        held = reach(hold.enqueue("gate"), "RUNNING")
        low, high = hold.enqueue("."), hold.using(priority=50).enqueue("..")
        reach(echo.enqueue())  # by now the daemon has both
        open("gate", "w")
        assert reach(high).started_at < reach(low).started_at
        assert backend.get_result(low.id).task.priority == 7

        due = timezone.now() + timedelta(seconds=0.5)
        later = echo.using(run_after=due).enqueue()
        assert reach(later).started_at >= due

        retried = reach(flaky.enqueue(1))
        assert (retried.return_value, retried.attempts) == ([2, retried.id], 2)
        (error,) = reach(flaky.enqueue(5)).errors
        assert error.exception_class is OutOfStock and "none left" in error.traceback
        collected = reach(collect.enqueue([Decimal(1), Decimal(2), Decimal("3.30")]))
        assert collected.return_value == Decimal("3.30")
        ends = [line for line in open("ledger") if collected.id in line and "RUNNING" not in line]
        assert [line.split()[1] for line in ends] == ["FAILED", "SUCCESSFUL"]
        misfit = reach(flaky.enqueue(wrong=1))
        assert misfit.attempts == 1 and "args do not fit" in misfit.errors[0].traceback

        from reports.tasks import count_users
        if "url" in backend.options:  # its module is not listed
            raises(workerd.Rejected, count_users.enqueue, 0)
        else:
            (error,) = reach(count_users.enqueue(0)).errors
            assert error.exception_class is workerd.JobFailed and "unknown task" in error.traceback

        from django.utils.translation import gettext_lazy
        typed = reach(invoice.enqueue(date(2030, 1, 1), Decimal("0.10"), gettext_lazy("Yes")))
        assert typed.return_value == (date(2030, 1, 31), Decimal("0.20"), "Yes")
        assert typed.args == ["2030-01-01", "0.10", "Yes"]
        as_django = reach(echo.enqueue(b"text", {1: 2}))
        assert as_django.return_value == [["text", {"1": 2}], {}]
        assert reach(echo.enqueue(gettext_lazy("No"))).return_value == [["No"], {}]
        raises(TypeError, echo.enqueue, day=date.today()).match("day.*annotate it as `date`")
        raises(TypeError, echo.enqueue, who=User(username="ann")).match("echo: who.*User")
        raises(TypeError, invoice.enqueue, "soon", 1).match("invoice: day")
        for id in ("unknown", "../../etc/passwd", ""):
            with raises(TaskResultDoesNotExist):
                backend.get_result(id)
    """)


def test_id_reads_as_ready_from_the_spool_and_from_the_daemons_private_folder(project):
    project.start()
    project.site.cli("stop")
    id = project.run("print(echo.enqueue(1, a=2).id)").strip()
    check = f"""
        result = echo.get_result("{id}")
        assert (result.status, result.args, result.kwargs) == ("READY", [1], {{"a": 2}})
        assert timedelta(0) <= timezone.now() - result.enqueued_at < timedelta(minutes=10)
    """
    project.run(check)
    (file,) = project.site.incoming.iterdir()
    claimed = file.rename(project.site.spool / ".claimed" / file.name)
    project.run(check)
    claimed.rename(file)
    project.start()
    project.run(f'assert reach(echo.get_result("{id}")).status == "SUCCESSFUL"')


def test_a_decimal_gets_every_digit_of_a_number_from_another_language(project):
    project.start()
    args = '["2030-01-01", 12345678901234567.89]'
    project.site.drop(f'{{"id": "long", "task": "reports.more.invoice", "args": {args}}}')
    assert project.site.wait("long")["result"][1] == "24691357802469135.78"


def test_async_tasks_share_a_worker_and_use_the_orm(project):
    project.start(workers=1)
    project.run("""
        async def enqueue():
            return [await count_together.aenqueue(3) for _ in range(3)]
        values = [reach(each).return_value for each in asyncio.run(enqueue())]
        assert values == [[values[0][0], 0]] * 3
    """)


def test_job_commits_or_rolls_back_with_djangos_transaction(project, store_url):
    project.site.base["store"] = store_url
    project.use_postgres(store_url)
    project.set('TASKS["default"]["OPTIONS"] = {"database": "default"}')
    project.start()
    project.run("""
        with raises(ZeroDivisionError), transaction.atomic():
            dropped = has_user.enqueue("ann")
            assert has_user.get_result(dropped.id).status == "READY"
            1 / 0
        with transaction.atomic():
            kept = has_user.enqueue("ann")
            time.sleep(0.3)  # ample for a job that did not wait for the commit
            User.objects.create(username="ann")
        assert reach(kept).return_value is True
        with raises(TaskResultDoesNotExist):
            dropped.refresh()
    """)
    assert len(project.site.json("jobs")) == 1


def test_a_cancel_goes_at_the_commit_and_not_after_a_rollback(project):
    project.start()
    project.run("""
        later = plain_has_user.using(backend.client, reply=True, delay="1h")
        with transaction.atomic():
            kept, cancelled = later.submit("ann"), later.submit("bob")
            with raises(ZeroDivisionError), transaction.atomic():
                kept.cancel()
                1 / 0
            cancelled.cancel()
        assert cancelled.wait(30)["state"] == "cancelled"
        kept.signal("still-here").result(30)
    """)


@pytest.mark.parametrize("way", ["spool", "url"])
def test_jobs_are_sent_at_the_commit_and_dropped_by_a_rollback(project, way):
    if way == "url":
        project.use_url()
    project.set('DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}')
    project.start(workers=1)
    project.run("""
        from concurrent.futures import ThreadPoolExecutor
        from asgiref.sync import async_to_sync
        plain = plain_has_user.using(backend.client, reply=True)

        def let_sent_jobs_run():  # another thread is outside the transaction
            with ThreadPoolExecutor() as thread:
                thread.submit(lambda: reach(echo.enqueue())).result()

        with transaction.atomic():
            results = [has_user.enqueue("ann"), asyncio.run(has_user.aenqueue("ann"))]
            results.append(async_to_sync(has_user.aenqueue)("ann"))
            handles = [plain.submit("ann"), *plain.submit_many([{"name": "ann"}] * 2)]
            handles += [asyncio.run(plain.asubmit("ann")), async_to_sync(plain.asubmit)("ann")]
            with raises(ZeroDivisionError), transaction.atomic():
                undone = plain.submit("savepoint")
                1 / 0
            with transaction.atomic():
                handles.append(plain.submit("ann"))
            raises(workerd.WorkerdError, undone.wait).match("rolled back")
            for handle in (handles[0], backend.client.handle(handles[0].id)):
                assert handle.record()["state"] == "queued"
                raises(UsageError, handle.result).match("commit, then wait")
                raises(UsageError, asyncio.run, handle.aresult())
            let_sent_jobs_run()
            assert [has_user.get_result(each.id).status for each in results] == ["READY"] * 3
            User.objects.create(username="ann")
        assert [reach(each).return_value for each in results] == [True] * 3
        assert [each.result(30) for each in handles] == [True] * 6

        with transaction.atomic():
            dropped = has_user.enqueue("whole")
            transaction.set_rollback(True)
        raises(TaskResultDoesNotExist, dropped.refresh)

        with transaction.atomic():
            with transaction.atomic("other"):
                both = plain.submit("bob")
            let_sent_jobs_run()
            User.objects.create(username="bob")
        assert both.result(30) is True
        with transaction.atomic():
            with transaction.atomic("other"):
                half = plain.submit("half")
                transaction.set_rollback(True, "other")
        assert half.record() is None

        with raises(ZeroDivisionError), transaction.atomic():
            transaction.on_commit(lambda: 1 / 0)
            after_a_broken_hook = plain.submit("bob")
        assert after_a_broken_hook.result(30) is True
    """)
    jobs = project.site.json("jobs", "--limit", "0")
    assert {str(job["args"]) for job in jobs if "has_user" in job["task"]} == {
        str(args) for args in (["ann"], {"name": "ann"}, {"name": "bob"})
    }


def test_job_that_cannot_be_sent_at_the_commit_raises_and_the_others_are_sent(project):
    project.start(workers=1)
    project.run(f"""
        down = workerd.Client(url="http://127.0.0.1:{free_port()}", token="t", retry_for=0)
        with raises(workerd.Unreachable, match="has committed"), transaction.atomic():
            lost = [down.submit("echo") for _ in range(2)]
            kept = has_user.enqueue("ann")
            User.objects.create(username="ann")
        assert reach(kept).return_value is True
        for handle in lost:
            raises(workerd.Unreachable, handle.wait)

        with raises(workerd.Unreachable, match="spool"), transaction.atomic():
            User.objects.create(username="bob")
            workerd.Client("no-such-spool").submit("echo")
        assert User.objects.count() == 1
    """)


def test_asubmit_works_where_the_orms_thread_is_gone_or_is_the_callers_own(project):
    project.start(workers=1)
    project.run("""
        from asgiref.sync import ThreadSensitiveContext, async_to_sync
        plain = plain_has_user.using(reply=True)

        async def serve():
            request_over = asyncio.Event()

            async def afterwards():
                await request_over.wait()
                return await plain.asubmit("ann")

            async def async_view():
                return [asyncio.create_task(afterwards())]

            async with ThreadSensitiveContext():  # as Django's ASGI handler does
                (left_running,) = await sync_to_async(lambda: async_to_sync(async_view)())()
                from_sync_view = await sync_to_async(lambda: asyncio.run(plain.asubmit("ann")))()
            request_over.set()
            return from_sync_view, await left_running

        assert [each.result(30) for each in asyncio.run(serve())] == [False, False]
    """)


def test_transaction_that_announces_no_commit_holds_no_job_back(project):
    project.start(workers=1)
    project.run("""
        import unittest
        from django.test import TestCase

        class Case(TestCase):
            def runTest(self):
                with transaction.atomic():
                    assert reach(echo.enqueue()).status == "SUCCESSFUL"

        assert unittest.TextTestRunner().run(unittest.TestSuite([Case()])).wasSuccessful()
        transaction.set_autocommit(False)
        Case().runTest()
    """)


def test_checkpoint_inside_atomic_fails_the_job_and_saves_nothing(project):
    project.start(workers=1)
    site = project.site
    error = site.run("add_user", ["ann", True])["error"]
    assert error["exception_class"] == "builtins.RuntimeError"
    assert "commit, then checkpoint" in error["message"]
    assert site.run("add_user", ["bob"])["state"] == "succeeded"
    assert site.wait("after-bob")["result"] is True
    assert site.show("after-ann") is None
    assert site.run("plain_has_user", ["ann"])["result"] is False


def test_async_jobs_neither_share_nor_close_each_others_connection(project, store_url):
    project.use_postgres(store_url)
    project.start(workers=1)
    site = project.site
    first, second = site.submit("query_around", ["a"]), site.submit("query_around", ["b"])
    until(lambda: {"at a", "at b"} <= set(site.lines()))
    site.release("a")
    one = site.wait(first)["result"]
    site.release("b")
    other = site.wait(second)["result"]
    assert one[0] == one[1] != other[0] == other[1]
    left = f"SELECT pid FROM pg_stat_activity WHERE pid IN ({one[0]}, {other[0]})"
    until(lambda: not sql(store_url, left), what="both connections to be closed")


def test_task_sees_and_ends_as_under_djangos_own_backend(project):
    project.start()
    project.run("""
        import pickle
        kinds = {"exit": SystemExit, "quote": OutOfStock, "group": ExceptionGroup, "odd": TypeError}
        for how, kind in kinds.items():
            result = reach(misbehave.enqueue(how))
            assert [each.exception_class for each in result.errors] == [kind]
            assert f"{result.id} FAILED" in open("ledger").read() and result.attempts == 1

        for result in (overrun.enqueue(), overrun_async.enqueue()):
            assert reach(result).errors[0].exception_class is workerd.JobFailed
            assert f"{result.id} FAILED" in open("ledger").read()

        assert reach(introspect.enqueue()).return_value[1:] == [3, "default", False]
        changed = introspect.using(priority=-9, run_after=timezone.now()).using(queue_name="slow")
        result = pickle.loads(pickle.dumps(changed)).enqueue()
        expected = [result.enqueued_at.isoformat(), -9, "slow", True]
        assert reach(result).return_value == expected

        as_declared = reach(hold.using(priority=5).enqueue("."))  # the catalog says 7
        assert backend.get_result(as_declared.id).task.priority == 5
        assert reach(stock.enqueue("nails")).return_value == ["north", "nails"]
    """)
    former = {"*": [1, 2], "b": 3}  # as the first release stored a mixed call
    assert project.site.run("reports.more.echo", former)["result"] == [[1, 2], {"b": 3}]


def test_return_value_raises_if_the_result_was_omitted(project):
    project.start(workers=1)
    project.run("""
        import json, pathlib
        result = reach(echo.enqueue())
        reply = pathlib.Path(f"spool/replies/{result.id}.json")
        omitted = {"result": None, "result_omitted": "it was too large"}
        reply.write_text(json.dumps(json.loads(reply.read_text()) | omitted))
        result.refresh()
        assert result.status == "SUCCESSFUL"
        with raises(workerd.ResultOmitted, match="it was too large"):
            result.return_value
    """)


def test_workers_inherit_no_connection_and_replace_a_broken_one(project, store_url):
    project.use_postgres(store_url, CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=True)
    project.start(workers=1)
    site, others = project.site, "datname = current_database() AND pid <> pg_backend_pid()"
    first, inherited = site.run("reports.more.backend_pid")["result"]
    assert not inherited
    assert site.run("reports.more.backend_pid")["result"] == [first, False]
    assert site.run("plain_async")["result"] == 0
    sql(store_url, f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE {others}")
    assert site.run("reports.more.backend_pid")["result"][0] != first
    assert site.run("plain_async")["result"] == 0


def test_inline_fixture_runs_jobs_when_the_apps_transaction_ends(project):
    project.site.configure(TASKS)
    test = """
        import pytest
        from django.test import TestCase

        def place_order(name):
            with transaction.atomic():
                with transaction.atomic():
                    result = has_user.enqueue(name)
                with raises(ZeroDivisionError), transaction.atomic():
                    add_user.submit("undone")
                    1 / 0
                assert has_user.get_result(result.id).status == "READY"
                User.objects.create(username=name)
            assert reach(result).return_value is True
            assert not User.objects.filter(username="undone")

        def test_real_commit(workerd_inline):
            place_order("ann")
            assert workerd_inline.results() == [True]

        @pytest.mark.usefixtures("workerd_inline")
        class InTheTestsTransaction(TestCase):
            def test_it(self):
                with self.captureOnCommitCallbacks() as callbacks:
                    transaction.on_commit(print)
                    place_order("di")
                assert callbacks == [print]
                add_user.using(reply=True).submit("bob").result()
                with raises(workerd.JobFailed, match="commit, then checkpoint"):
                    add_user.using(reply=True).submit("cy", checkpoint_inside=True).result()
    """
    (project.site.folder / "test_it.py").write_text(PRELUDE + textwrap.dedent(test))
    assert "2 passed" in project.shell("python -m pytest -q test_it.py")


def test_every_installed_apps_tasks_are_discovered_and_can_share_a_short_name(project):
    folder = project.site.folder
    for module in ("blog/tasks.py", "shop/tasks/mail.py", "shop/views.py", "unlisted/tasks.py"):
        (folder / module).parent.mkdir(parents=True, exist_ok=True)
        (folder / module).write_text("import workerd\n@workerd.task\ndef send(): return __name__")
    project.set('INSTALLED_APPS += ["blog", "shop"]')
    project.site.base["discover"] = ["*.tasks"]
    project.site.configure()
    assert "workerd.use_full_names()" in project.shell("! workerd check 2>&1")
    project.set("import workerd; workerd.use_full_names()")
    assert list(json.loads(project.shell("workerd check --json"))["discovered"]) == [
        "blog.tasks.send",
        "reports.tasks.count_users",
        "shop.tasks.mail.send",
    ]


@pytest.fixture(scope="module")
def wagtail_site(programs_of, tmp_path_factory):
    """As `wagtail start` makes it, with the manual's settings."""
    site = Site(tmp_path_factory.mktemp("wagtail"))
    shell("python -m wagtail.bin.wagtail start mysite .", site, programs_of["5.2"])
    shell("python manage.py migrate", site, programs_of["5.2"])
    page = (DOCS / "django.md").read_text()
    with open(site.folder / "mysite/settings/base.py", "a") as settings:
        settings.write(re.search(r"(?ms)^TASKS = .*?^}\n", page)[0])
        settings.write('DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}\n')
    catalog = re.search(r"(?s)## Wagtail.*?```yaml\n(.*?)```", page)[1]
    site.catalog.write_text(catalog + "metrics: {listen: false}\npool: {size: 1}\n")
    return site.folder


@pytest.mark.parametrize("version", ["5.2", "6"])
def test_wagtail_indexes_a_published_page_in_a_worker(wagtail_site, programs_of, version, site):
    shutil.copytree(wagtail_site, site.folder, dirs_exist_ok=True)
    (site.folder / "publish.py").write_text(PUBLISH)
    printed = shell("python manage.py shell -v0 <publish.py", site, programs_of[version])
    assert printed.startswith(version)
    jobs = site.json("jobs")
    assert {job["state"] for job in jobs} == {"succeeded"}
    assert {job["task"] for job in jobs} == {
        "modelsearch.tasks.insert_or_update_object_task",
        "wagtail.tasks.update_reference_index_task",
    }


def test_mistakes_in_the_settings_are_named(project):
    project.set('TASKS["default"]["OPTIONS"] = {"spol": "a"}')
    assert 'did you mean "spool"' in project.shell("! python manage.py check 2>&1")
    project.set('TASKS["default"]["OPTIONS"] = {"database": "default"}')
    assert "workerd's PostgreSQL database" in project.shell("! python manage.py check 2>&1")
    project.site.configure(env={"DJANGO_SETTINGS_MODULE": "mysite.setings"})
    (problem,) = json.loads(project.shell("! workerd check --json"))["problems"]
    assert "Django cannot be set up" in problem and "mysite.setings" in problem
