"""The dashboard in real Chromium."""

import os
import re
import signal
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.rig import outcomes, until
from tests.system.browser import MISFITS, Dashboard, chromium
from tests.system.postgres import PostgresServer
from tests.system.proxy import Proxy
from tests.system.shop import HTML, SETTINGS, TASKS, api_of, crowd, reject
from tests.web.rig import READ_TOKEN, SUBMIT_TOKEN, TOKEN, Api


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def unstarted(site):
    return api_of(site)


@pytest.fixture
def api(unstarted):
    return unstarted.start(TASKS, **SETTINGS)


@pytest.fixture
def open_dashboard(browser):
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(
            closing(Dashboard(browser, f"{url}/ops", **options))
        )


@pytest.fixture
def dash(open_dashboard, api):
    return open_dashboard(api.url)


def line_up(api, names):
    api.site.ask("pause", queue="mail", paused=True)
    api.post("/jobs", [{"task": "echo", "queue": "mail", "args": name} for name in names])


# Actions


def test_operator_finds_a_failed_job_with_html_reads_its_traceback_and_retries_it(site, dash):
    page = dash.page
    site.run("greet", {"name": HTML, "order": 2**63 - 1}, id="order-1")
    site.run("boom")
    dash.offer("wrong")
    expect(page.get_by_role("alert")).to_contain_text("not in the daemon's token file")
    dash.sign_in().click(dash.link("Jobs"))
    dash.click(page.get_by_role("link", name="Failed"))
    assert dash.search("Text", "<img src").rows.count() == 1
    dash.click(dash.link("order-1"))
    expect(dash.region("Arguments")).to_contain_text(f'"name": "{HTML}", "order": {2**63 - 1}')
    expect(dash.region("Traceback")).to_contain_text('shop.py", line 7, in greet')
    expect(dash.region("Traceback")).to_contain_text(f"ValueError: cannot greet {HTML}")
    assert page.locator("main img, main script").count() == 0
    (site.folder / "mended").touch()
    dash.press("Retry")
    expect(dash.wait_for(dash.region("Result"))).to_contain_text(HTML)
    assert outcomes(site.show("order-1")) == ["failed", "succeeded"]


def test_keyboard_alone_follows_a_running_job_and_cancels_it(site, dash):
    keyboard = dash.page.keyboard
    code = (
        "print('first', flush=True); workerd.current_job().progress(1, 4)\n"
        "while not os.path.exists('gate'): time.sleep(0.01)\n"
        "print('second', flush=True); time.sleep(600)"
    )
    site.wait(site.submit("evaluate", code, id="long"), "running")
    keyboard.type(f"{TOKEN}\n")
    dash.wait_for(dash.link("long"))
    keyboard.type("/long\n")
    expect(dash.button("Cancel job")).to_be_visible()
    dash.wait_for(dash.text("1 of 4"))
    keyboard.press("Tab"), keyboard.press("Tab")
    site.release()
    dash.wait_for(dash.region("Log").filter(has_text="first second"))
    expect(dash.button("Cancel job")).to_be_focused()  # still, after the updates
    for key in ("Enter", "Tab", "Enter"):
        keyboard.press(key)
    site.wait("long", "cancelled")


def test_a_bulk_action_follows_text_that_was_only_typed_over_a_slow_link(api, open_dashboard):
    line_up(api, ["ann"] * 3 + ["bo"] * 9)
    for name in ("ann", "bo", "bo"):
        api.site.run("boom", name)
    with closing(Proxy(api, round_trip=0.06)) as proxy:
        dash = open_dashboard(f"http://127.0.0.1:{proxy.port}").sign_in()
        for filter, button, question in (
            ("queue=mail", "Cancel all", "Cancel 3 unfinished jobs with the queue “mail” and"),
            ("state=failed", "Retry all", "Retry 1 failed job with"),
        ):
            dash.visit(f"jobs?{filter}").page.get_by_label("Text", exact=True).fill("ann")
            with dash.holding(re.compile(r"/jobs\?")) as held:  # the list has yet to follow
                dash.advance(500)
                dash.button(button).click()
                expect(dash.question).to_contain_text(f"{question} the text “ann”?")
                dash.wait_until(lambda: held)
            dash.answer(button)
        expect(dash.text("Retried 1 job.")).to_be_visible()
    assert api.site.counts()["cancelled"] == 3


def test_a_bulk_action_takes_only_the_jobs_that_its_question_counted(api, dash):
    site = api.site
    line_up(api, range(8))
    dash.sign_in().visit("jobs?queue=mail")
    dash.point_at(dash.rows.first)
    line_up(api, ["not listed while the rows are held"])
    assert dash.update().rows.count() == 8
    dash.button("Cancel all").click()
    expect(dash.question).to_contain_text("Cancel 8 unfinished jobs with the queue “mail”?")
    line_up(api, ["came during the question"] * 6)
    dash.answer("Cancel all")
    assert (site.counts()["cancelled"], site.counts()["queued"]) == (8, 7)

    site.submit("multi", [{"task": "echo", "queue": "mail"}] * 3)
    site.wait_for_count(10, "queued")
    dash.visit("jobs?task=multi").press("Cancel all")
    expect(dash.question).to_contain_text("3 children of theirs will be cancelled too.")
    dash.answer("Go back")
    dash.press("Retry all")
    expect(dash.question).to_contain_text("There is no failed job")
    expect(dash.question.get_by_role("button", name="Retry all")).to_be_disabled()
    dash.page.go_back()
    expect(dash.question).to_have_count(0)

    dash.visit("jobs?state=queued").point_at(dash.rows.first)
    api.post("/cancel?state=queued")
    expect(dash.update().page.locator(".empty")).to_have_text("No jobs match")

    api.post("/jobs", [{"task": "echo", "tenant": "t", "delay": "1d"}])
    api.post("/jobs", [{"task": "echo", "tenant": "t"}] * 50)
    site.wait_for_count(50)
    dash.visit("jobs?tenant=t").press("Cancel all")  # though all in view have ended
    expect(dash.question).to_contain_text("Cancel 1 unfinished job")
    assert dash.posts == ["/cancel/confirm"]


def test_a_double_click_is_one_action_whatever_comes_under_the_pointer(api, dash):
    site, mouse = api.site, dash.page.mouse
    failed = site.run("boom")["id"]
    for name in ("a.json", "b.json"):
        reject(site, name)
        (site.rejected / name).write_text('{"task": "echo"}')
    dash.sign_in()
    for address, button, gap, path in (
        ("queues", "Pause mail", 120, "/queues/mail/pause"),
        ("schedules", "Run now yearly", 300, "/schedules/yearly/run"),
        (f"jobs/{failed}", "Retry", 300, f"/jobs/{failed}/retry"),
        ("rejected", "Take in again b.json", 200, "/rejected/b.json/retry"),
    ):
        dash.posts.clear()
        dash.visit(address).advance(500)
        spot = dash.point_at(dash.button(button))
        mouse.click(*spot)
        dash.settle().advance(gap)
        mouse.click(*spot)
        assert dash.settle().posts == [path]

    dash.posts.clear()
    dash.visit("schedules").button("Run now yearly").focus()
    with dash.holding("**/run") as held:
        for _ in range(2):  # slowly, but before any answer
            dash.page.keyboard.press("Enter")
            dash.advance(600)
        dash.wait_until(lambda: held)
        expect(dash.button("Run now yearly")).to_have_attribute("aria-busy", "true")
    assert dash.settle().posts == ["/schedules/yearly/run"]


def test_rows_keep_their_places_under_the_pointer_and_a_swapped_button_does_nothing(api, dash):
    site = api.site
    first = site.run("boom", "disk full")["id"]
    reject(site, "old.json")
    dash.sign_in().visit("failures")
    button = dash.button(f"Retry all like {first}")
    spot = dash.point_at(button)
    for name in ("ann", "bo"):
        latest = site.run("greet", [f"{name}@example.org", 1])["id"]
    assert dash.update().is_at(spot, button) and dash.rows.count() == 1
    dash.page.mouse.move(0, 0)
    expect(dash.update().rows.first).to_contain_text("ValueError: cannot greet …")
    dash.page.mouse.click(*dash.point_at(dash.button(f"Retry all like {latest}")))
    expect(dash.text("The page changed as you clicked")).to_be_visible()  # as on a touch screen
    dash.press(f"Retry all like {latest}")
    expect(dash.question).to_contain_text("2 failed jobs with the task “greet” and errors like")
    (site.folder / "mended").touch()
    dash.answer("Retry all")
    site.wait_for_count(2)
    assert site.show(first)["attempts"] == 1

    button = dash.visit("rejected").button("Take in again old.json")
    spot = dash.point_at(button)
    reject(site, "new.json")
    (site.rejected / "old.json").unlink()
    assert dash.update().is_at(spot, button)
    expect(button).to_be_disabled()


def test_a_busy_tenant_is_named_as_text_and_its_jobs_are_found_and_cancelled(
    unstarted, open_dashboard
):
    odd = f" {HTML}&state=failed{'x' * 100}"
    api = unstarted.start(queues={"mail": {"per_tenant": {"slots": 3, "rate": "5/s"}}})
    api.site.ask("pause", queue="mail", paused=True)
    api.post("/jobs", [{"task": "echo", "queue": "mail", "tenant": t} for t in (odd, odd, 7)])
    dash = open_dashboard(api.url).sign_in().visit("queues")
    page = dash.page
    expect(dash.text("3 slots and 5/s for each")).to_be_visible()
    dash.click(dash.link(odd.strip()))
    expect(dash.link("echo")).to_have_count(2)
    dash.press("Cancel all"), dash.answer("Cancel all")
    expect(dash.text("Cancelled 2 jobs.")).to_be_visible()
    dash.click(page.locator("a.chip"))
    dash.search("Tenant", "7").click(dash.link("echo"))
    expect(page.locator(".facts").get_by_role("link", name="7", exact=True)).to_be_visible()


def test_a_task_shows_its_figures_and_its_form_submits_the_arguments_as_typed(site, dash):
    page = dash.page
    for times in (0, 0, 0, 1):
        site.run("flaky", times)
    dash.sign_in().visit("tasks")
    expect(page.locator("tr[data-key=flaky]")).to_contain_text("75%of 4 jobs")
    expect(page.locator("tr[data-key=again]")).to_contain_text("retries 1, backoff 1 h")
    dash.click(dash.link("echo"))
    arguments = page.get_by_label("Arguments, as JSON")
    arguments.fill('1, "task": "boom"')
    dash.press("Submit job")
    expect(dash.text("The arguments are not JSON")).to_be_visible()
    arguments.fill("")
    arguments.press_sequentially('[{"b": 1.0, "2": "\\u00e9/", "1": 9007199254740993}]')
    page.get_by_label("Delay").fill("soon")
    dash.press("Submit job")
    expect(page.locator(".notice", has_text="soon")).to_be_visible()
    page.get_by_label("Delay").fill("")
    page.get_by_label("Id", exact=True).fill("typed")
    dash.press("Submit job")
    expect(dash.region("Arguments")).to_have_text(
        '[ { "b": 1.0, "2": "é/", "1": 9007199254740993 } ]'
    )
    assert site.wait("typed")["result"] == {"b": 1.0, "2": "é/", "1": 2**53 + 1}
    copied = dash.visit("jobs?task=echo").rows.locator("code").inner_text()
    assert dash.visit("jobs").search("Text", copied).rows.count() == 1


# Old figures


def expect_old(dash, cause):
    warning = dash.page.locator(".trouble")
    expect(warning).to_contain_text(cause)
    expect(warning).to_contain_text("What you see is from")
    expect(warning).to_be_in_viewport()
    expect(dash.page.locator("aside .badge")).to_have_text("unknown")
    expect(dash.page.locator(".content")).to_have_css("opacity", "0.5")
    assert dash.page.locator("main button:enabled").count() == 0


def expect_live(dash):
    dash.wait_for(dash.page.locator("aside .badge", has_text="ready"))
    assert dash.page.locator("main button:disabled, .old, .trouble").count() == 0


def test_a_request_that_hangs_brings_a_warning_within_seconds_and_new_tries(api, dash):
    line_up(api, range(50))
    dash.resize(360).sign_in().visit("jobs?queue=mail").page.evaluate("scrollTo(0, 3000)")
    with dash.holding(re.compile(r"/jobs\?")) as held:
        dash.advance(2000)
        dash.wait_until(lambda: held)
        dash.advance(4000)
        expect_old(dash, "workerd does not answer.")
        dash.advance(2000)
        dash.wait_until(lambda: len(held) == 2)
    expect_live(dash)

    os.kill(api.site.process.pid, signal.SIGSTOP)
    dash.advance(2000), dash.advance(4000)
    expect_old(dash, "workerd does not answer.")
    os.kill(api.site.process.pid, signal.SIGCONT)
    expect_live(dash)


def test_an_outage_keeps_no_list_under_another_filter_and_a_removed_token_says_so(api, dash):
    page = dash.page
    line_up(api, ["ann", "bo"])
    dash.sign_in().visit("jobs?queue=mail")
    api.site.stop()
    expect_old(dash.update(), "cannot be reached")
    expect(dash.search("Text", "ann").text("Not loaded")).to_be_visible()
    api.site.start()
    expect_live(dash)
    expect(page.get_by_label("Text", exact=True)).to_have_value("ann")
    assert dash.rows.count() == 1 and page.context.cookies() == []
    dash.press("Cancel all")
    expect(dash.question).to_contain_text("Cancel 1")
    api.token_file.write_text(READ_TOKEN)
    api.site.ask("reload")
    until(lambda: api.get("/access").status == 401)
    dash.advance(2000)
    expect(page.get_by_role("alert")).to_contain_text("no longer in the daemon's token file")
    expect(dash.question).to_have_count(0)


def test_two_hosts_on_postgres_show_each_others_deaths_and_no_figure_without_the_store(
    hosts, open_dashboard
):
    with closing(PostgresServer()) as server:
        shared = {"store": server.new_database(), "queues": {"mail": {}}}
        api = Api(hosts("near", **shared), prefix="/ops").start()
        broken = {"report": {"command": ["./gone"], "pool": "ml"}}
        far = hosts("far", **shared).start(broken, pools={"ml": {"size": 1}})
        dash = open_dashboard(api.url).sign_in()
        victim = far.workers(pool="default")[0]
        os.kill(victim, signal.SIGKILL)
        dash.wait_for(dash.text(f"The worker {victim} was killed by SIGKILL"))
        dash.click(dash.link("See the workers"))
        dash.wait_for(dash.page.locator("tr[data-key=ml]", has_text="./gone"))
        expect(dash.rows.filter(has_text="SIGKILL")).to_contain_text(str(victim))

        line_up(api, ["ann", "bo", "." * 3000 + "ann"])
        dash.visit("jobs?text=ann").press("Cancel all")
        expect(dash.question).to_contain_text("Cancel 2 unfinished jobs")
        dash.answer("Cancel all")
        assert far.counts()["cancelled"] == 2
        far.run("flaky", 0)
        expect(dash.visit("tasks").page.locator("tr[data-key=flaky]")).to_contain_text("100%")

        server.stop()
        dash.visit("overview").wait_for(dash.text("The store cannot be read."))
        expect(dash.page.locator(".figure")).to_have_text([re.compile("\u2013unknown$")] * 5)
        expect(dash.page.locator("aside .badge")).to_have_text("unwell")


# Facts


def test_a_jobs_page_links_to_what_it_waits_for_and_hides_no_result_or_log(api, dash):
    site, page = api.site, dash.page
    site.ask("pause", queue="mail", paused=True)
    talk = {"task": "evaluate", "args": "print('1%\\r2%\\r\\ndone')", "unique": "u"}
    jobs = [{**talk, "id": "holder", "lock": "k"}, {**talk, "id": "twin", "lock": "k"}]
    jobs += [
        {"task": "echo", "id": "next", "lock": "k"},
        {"task": "echo", "id": "last", "after": "next"},
    ]
    api.post("/jobs", [{**job, "queue": "mail"} for job in jobs])
    dash.sign_in().visit("jobs/last")
    for link in ("next", "holder", "See the queue mail"):
        dash.click(dash.link(link))
    dash.press("Resume mail")
    site.wait("twin")
    dash.visit("jobs/twin")
    expect(dash.region("Log")).to_have_js_property("textContent", "1%\n2%\ndone\n")

    site.run("multi", [{"task": "echo", "args": "kept"}] * 20 + [{"task": "boom"}], id="clan")
    expect(dash.visit("jobs/clan").region("Result")).to_contain_text('"result": "kept"')
    expect(dash.text("the newest 20 of 21")).to_be_visible()
    dash.click(dash.link("boom"))
    expect(page.get_by_role("row", name="Its parent").get_by_role("link")).to_have_text("clan")


def test_an_earlier_error_is_not_the_jobs_own_and_a_long_log_holds_still_while_read(site, dash):
    code = (
        "assert workerd.current_job().attempt > 1, 'at first'\n"
        "for gate in ('gate', 'more', 'never'):\n"
        "    print(''.join(f'{gate} {n:90}\\n' for n in range(2500)), gate, 'ends', flush=True)\n"
        "    while not os.path.exists(gate): time.sleep(0.01)"
    )
    site.wait(site.submit("again", code, id="talker"), "scheduled")
    headings, log = dash.page.get_by_role("heading", level=2), dash.region("Log")
    dash.sign_in().visit("jobs/talker")
    expect(headings.first).to_have_text("Error of attempt 1")
    dash.press("Retry now")
    site.wait("talker", "running")
    dash.update().wait_for(log.filter(has_text="gate ends"))
    expect(headings.filter(has_text="Error")).to_have_count(0)
    log.evaluate("(log) => { log.scrollTop = 1000 }")
    before = log.text_content()
    site.release()
    dash.wait_for(dash.page.locator("pre.behind"))
    expect(dash.text("paused; scroll to its end")).to_be_visible()
    assert log.text_content() == before and log.evaluate("(log) => log.scrollTop") == 1000
    log.evaluate("(log) => { log.scrollTop = log.scrollHeight }")
    dash.wait_for(log.filter(has_text="more ends"))


def test_job_page_tells_of_left_processes_a_left_out_result_and_missing_code(
    unstarted, open_dashboard
):
    spawn = "sleep 600 >/dev/null 2>&1 & until grep -q sleep /proc/$!/comm; do :; done; seq 5000"
    tasks = {
        "spawn": {"command": ["sh", "-c", spawn]},
        "dump": {"command": ["sh", "-c", f"echo first >&2; echo '{HTML}' >&2; exit 1"]},
        "report": {"command": ["./gone"], "pool": "ml"},
    }
    site = unstarted.start(tasks, limits={"result": "1KB"}, pools={"ml": {"size": 1}}).site
    site.run("spawn", id="spawned"), site.run("dump", id="dumped")
    site.wait(site.submit("report", id="early"), "queued")
    dash = open_dashboard(unstarted.url).sign_in().visit("workers")
    dash.wait_for(dash.page.locator("tr[data-key=ml]", has_text="broken"))
    dash.click(dash.wait_for(dash.link("spawned")))
    expect(dash.text("its result was not kept")).to_be_visible()
    expect(dash.region("Result")).to_have_count(0)
    dash.wait_for(dash.button("End processes"))
    dash.press("End processes"), dash.answer("End processes")
    expect(dash.wait_for(dash.page.get_by_role("row", name="by a cancel"))).to_contain_text("sleep")
    expect(dash.visit("jobs/dumped").page.locator(".message")).to_have_js_property(
        "innerText", f"sh exited with status 1: first\n{HTML}"
    )
    waits = dash.visit("jobs/early").wait_for(dash.text("Waiting for its task's code"))
    expect(waits).to_contain_text("./gone")


def test_odd_text_reads_forwards_and_refusals_are_listed(api, dash):
    api.site.run("boom", "to \u202egpj.exe", id="backwards")
    api.post("/jobs/backwards/retry", token=SUBMIT_TOKEN)
    api.post("/jobs", {"task": "workerd.cancel", "args": {"job": "backwards"}})
    dash.sign_in().visit("jobs/backwards")
    expect(dash.region("Arguments")).to_have_text(r'"to \u202egpj.exe"')
    refusals = dash.page.locator('[data-key="Refused or ignored"] tbody tr')
    expect(refusals).to_contain_text(["it is too late", "belongs to another submitter"])
    copied = dash.page.locator(".message").inner_text()
    assert copied == r"ValueError: to \u202egpj.exe"
    assert dash.visit("jobs").search("Text", copied).rows.count() == 1
    expect(dash.visit("schedules").search("Name", "..").text("No schedules match")).to_be_visible()


@pytest.mark.parametrize("id", [".", ".."])
def test_a_job_whose_id_is_dots_can_be_opened_and_cancelled(api, dash, id):
    api.site.wait(api.site.submit("echo", "dotted", id=id, delay="1h"), "scheduled")
    dash.sign_in().visit("jobs").click(dash.page.get_by_title(id, exact=True))
    expect(dash.region("Arguments")).to_have_text('"dotted"')
    dash.press("Cancel job"), dash.answer("Cancel job")
    assert api.site.wait(id)["state"] == "cancelled"


def test_the_time_that_a_job_waits_for_is_shown_as_people_write_it(api, dash):
    api.site.wait(api.site.submit("echo", id="later", run_at="2035-06-15T12:00:00Z"), "scheduled")
    waits = dash.sign_in().visit("jobs/later").wait_for(dash.text("Waiting for its time"))
    expect(waits).to_contain_text(re.compile(r"its time: Jun 1[56], 2035, .+, in "))


def test_schedules_made_at_run_time_come_a_page_at_a_time_and_are_found_by_name(api, dash):
    made = [{"name": f"digest{number:03}", "task": "echo", "every": "1d"} for number in range(102)]
    api.post("/jobs", [{"task": "workerd.put_schedule", "args": each} for each in made])
    assert dash.sign_in().visit("schedules").rows.count() == 101
    dash.click(dash.link("Next"))
    expect(dash.rows).to_have_count(2)
    for text, count in (("digest07", 10), ("digest101", 1), ("year", 1), ("x", 0)):
        assert dash.visit(f"schedules?text={text}").rows.count() == count


def test_times_go_by_the_daemons_clock_and_rates_and_cuts_are_said_plainly(
    unstarted, open_dashboard
):
    tick = datetime.now(UTC) + timedelta(days=3, hours=5, minutes=30)
    cron = f"{tick.minute} {tick.hour} {tick.day} {tick.month} *"
    site = unstarted.start(
        queues={"rare": {"rate": "1/h"}},
        schedules={"once": {"task": "echo", "cron": cron, "timezone": "UTC"}},
    ).site
    reject(site, "big.json", {"task": "unheard", "args": "x" * 5000})
    dash = open_dashboard(unstarted.url, timezone_id="Asia/Tokyo")
    dash.advance(86_400_000)  # a browser whose clock is a day ahead
    dash.sign_in().visit("schedules")
    expect(dash.rows).to_contain_text("in 3 d 5 h")
    expect(dash.rows).to_contain_text(f"{tick:%H:%M}:00 UTC")
    expect(dash.visit("queues").page.locator("tr[data-key=rare]")).to_contain_text("1/h")
    expect(dash.visit("rejected").text("Content: the start of 4.9")).to_be_visible()
    dash.press("Take in again big.json")
    expect(dash.text("big.json was rejected again: big.json:1:")).to_be_visible()


# Layout


def test_every_page_fits_every_width_keeps_text_as_text_and_offers_a_reader_no_action(
    unstarted, open_dashboard
):
    addresses = crowd(unstarted)
    dash = open_dashboard(unstarted.url).sign_in()
    for address in addresses:
        assert dash.visit(address).page.evaluate(MISFITS) == [], address
        for width in (1440, 1280, 768, 360, 1024):
            assert dash.resize(width).page.evaluate(MISFITS) == [], (address, width)
    dash.button("Sign out").click()
    dash.offer(SUBMIT_TOKEN)
    expect(dash.page.get_by_role("alert")).to_contain_text("only submit")
    dash.sign_in(READ_TOKEN)
    for address in addresses:
        assert dash.visit(address).page.locator("main :is(img, script, button)").count() == 0


def test_older_starts_at_the_top_and_back_returns_to_the_place(api, dash):
    page = dash.page
    line_up(api, range(120))
    dash.sign_in().visit("jobs").link("Older").scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    dash.click(dash.link("Older"))
    assert page.evaluate("scrollY") == 0 < place
    dash.click(dash.link("echo").nth(40))
    expect(dash.region("Arguments")).to_have_text("29")
    page.go_back()
    expect(dash.link("echo").nth(40)).to_be_in_viewport()
    page.go_back()
    expect(dash.link("Newest")).to_have_count(0)
    assert page.evaluate("scrollY") == place
